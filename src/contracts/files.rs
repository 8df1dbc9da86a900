use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::{
    config::{FileError, read_text},
    model::Name,
};

#[derive(Clone, Debug, PartialEq)]
pub struct SchemaFile {
    pub path: PathBuf,
    /// From the schema folder, with `/` between the steps.
    pub relative_path: String,
    pub name: Name,
    /// Files under `common/` are only shared definitions.
    pub is_type: bool,
    pub text: String,
}

/// Hidden files and folders are left out: editors and Kubernetes keep their copies there.
pub fn read_folder(folder: &Path) -> Result<Vec<SchemaFile>, FileError> {
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files: Vec<SchemaFile> = Vec::new();
    for entry in
        WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible)
    {
        let entry = entry.map_err(|error| {
            FileError::new(folder, format!("cannot be read ({error}); `postern init` writes samples"))
        })?;
        let path = entry.path();
        if !entry.file_type().is_file()
            || !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
        {
            continue;
        }
        let name: Name = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .parse()
            .map_err(|error| FileError::new(path, format!("rename it: {error}")))?;
        if let Some(other) = files.iter().find(|other| other.name == name) {
            return Err(FileError::new(
                path,
                format!("has the same name as {}; rename one", other.path.display()),
            ));
        }
        let steps: Vec<_> =
            path.strip_prefix(folder).unwrap_or(path).iter().map(|step| step.to_string_lossy()).collect();
        let is_type = !steps.first().is_some_and(|first| first.eq_ignore_ascii_case("common"));
        files.push(SchemaFile {
            relative_path: steps.join("/"),
            name,
            is_type,
            text: read_text(path)?,
            path: path.to_owned(),
        });
    }
    Ok(files)
}
