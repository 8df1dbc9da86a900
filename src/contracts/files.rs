//! Reading the schema folder.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::Value;
use walkdir::WalkDir;

use super::yaml;
use crate::{
    config::{FileError, read_text},
    model::{Name, expectation, is_system_event, json::UniqueKeys},
};

#[derive(Clone, Debug, PartialEq)]
pub struct SchemaFile {
    pub path: PathBuf,
    /// From the schema folder, with `/` between the steps.
    pub relative_path: String,
    pub name: Name,
    /// Files under `common/` are only shared definitions.
    pub is_type: bool,
    /// A file that cannot be used is listed all the same, so that it does not count as removed.
    pub text: Result<String, FileError>,
}

impl SchemaFile {
    pub(super) fn parse(&self) -> Result<Value, FileError> {
        let text = self.text.as_ref().map_err(Clone::clone)?;
        let parsed = if has_extension(&self.path, &["yaml", "yml"]) {
            yaml::parse(text).map_err(|problem| format!("is not valid YAML: {problem}"))
        } else {
            let parsed = serde_json::from_str::<UniqueKeys>(text).and_then(|_| serde_json::from_str(text));
            parsed.map_err(|error| format!("is not valid JSON: {}", expectation::plain(error)))
        };
        parsed.map_err(|problem| FileError::new(&self.path, problem))
    }
}

/// Hidden files and folders are left out: editors and Kubernetes keep their copies there.
pub fn read_folder(folder: &Path) -> Result<Vec<SchemaFile>, FileError> {
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = BTreeMap::<Name, SchemaFile>::new();
    for entry in
        WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible)
    {
        let entry = entry.map_err(|error| {
            let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
            FileError::new(
                error.path().unwrap_or(folder),
                format!("cannot be read ({cause}); `postern init` writes samples"),
            )
        })?;
        let path = entry.path();
        if !entry.file_type().is_file() || !has_extension(path, &["json", "yaml", "yml"]) {
            continue;
        }
        let name = Name::trusted(&path.file_stem().unwrap_or_default().to_string_lossy());
        let twin =
            files.get(&name).map(|twin| format!("has the same name as {}; rename one", twin.path.display()));
        let text = twin
            .or(misnaming(&name))
            .map_or_else(|| read_text(path), |problem| Err(FileError::new(path, problem)));
        let steps: Vec<_> =
            path.strip_prefix(folder).unwrap_or(path).iter().map(|step| step.to_string_lossy()).collect();
        let is_type = !steps.first().is_some_and(|first| first.eq_ignore_ascii_case("common"));
        let file = SchemaFile {
            relative_path: steps.join("/"),
            name: name.clone(),
            is_type,
            text,
            path: path.to_owned(),
        };
        files.insert(name, file);
    }
    Ok(files.into_values().collect())
}

fn misnaming(name: &str) -> Option<String> {
    let reserved = || "rename it: the names that start with \"postern.\" are Postern's own".into();
    name.parse::<Name>()
        .err()
        .map(|error| format!("rename it: {error}"))
        .or(is_system_event(name).then(reserved))
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|each| own.eq_ignore_ascii_case(each)))
}
