//! Reads the files that flags name. No message repeats what a file holds.

use std::error::Error;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use trift_config::credentials::Secret;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(pub(crate) String);

pub(crate) type Problem = Box<dyn Error>;

pub(crate) fn read<T>(
    flag: &str,
    path: &Path,
    read: impl FnOnce(&Path) -> Result<T, Problem>,
) -> Result<T, SettingError> {
    read(path).map_err(|error| SettingError(format!("cannot use {flag} {}: {error}", path.display())))
}

/// Without the byte order mark that some editors add.
pub(crate) fn text(path: &Path) -> Result<String, Problem> {
    Ok(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}').to_owned())
}

/// A file's one line, without its line ending. Blocks.
pub fn read_secret(flag: &str, path: &Path, min_bytes: usize) -> Result<Secret, SettingError> {
    read(flag, path, |path| match text(path)?.trim_end_matches(['\r', '\n']) {
        secret if secret.len() < min_bytes => Err(format!("it needs at least {min_bytes} characters").into()),
        secret if secret.contains('\n') => Err("it has more than one line".into()),
        secret => Ok(Secret::new(secret.to_owned())),
    })
}

/// Letters, digits, `-` and `_`.
pub fn random_secret() -> Result<Secret, SettingError> {
    let bytes = ring::rand::generate::<[u8; 24]>(&SystemRandom::new());
    let bytes = bytes.map_err(|_| SettingError("the system gives no random numbers".to_owned()))?;
    Ok(Secret::new(URL_SAFE_NO_PAD.encode(bytes.expose())))
}
