//! Printing that outlives its reader, as after `| head`, where `println!` would panic.

use std::io::{self, ErrorKind, Write};

/// Prints a line to standard output. A reader that has left is no failure, so the command still ends with its own verdict.
macro_rules! say {
    ($($part:tt)*) => { crate::cli::output::print(format!($($part)*) + "\n") };
}

pub fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    stream(text).or_else(|error| if is_reader_gone(&error) { Ok(()) } else { Err(error) })
}

/// For output that is the command's whole work, so that it stops with its reader.
pub fn stream(text: impl AsRef<[u8]>) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(text.as_ref()).and_then(|()| output.flush())
}

pub fn is_reader_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::BrokenPipe
}

pub fn complain(text: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{text}");
}

/// Where in its input a violation is.
pub fn position(line: usize, path: &str) -> String {
    if path.is_empty() { format!("line {line}") } else { format!("line {line}: {path}") }
}
