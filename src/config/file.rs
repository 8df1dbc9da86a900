//! Reading a file that an operator wrote.

use std::path::{Path, PathBuf};

use crate::model::text;

/// A mistake in a file that an operator wrote.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}: {problem}", file.display())]
pub struct FileError {
    pub file: PathBuf,
    pub problem: String,
}

impl FileError {
    pub fn new(file: &Path, problem: impl ToString) -> Self {
        Self { file: file.to_owned(), problem: problem.to_string() }
    }
}

pub fn read_text(file: &Path) -> Result<String, FileError> {
    let bytes =
        std::fs::read(file).map_err(|error| FileError::new(file, format!("cannot be read: {error}")))?;
    Ok(text::decode(&bytes).map_err(|error| FileError::new(file, error))?.into_owned())
}
