//! A repository's `config`: what a tree sees of it, and which of its changes land.

use super::Scene;

/// `None` if the tree may read the real file.
pub fn view(_scene: &Scene, _real: &[u8]) -> Result<Option<Vec<u8>>, String> {
    Err("it cannot be shown".into())
}

/// The bytes that take the place of `real`, which is empty for a new file.
pub fn land(_scene: &Scene, _real: &[u8], _written: &[u8]) -> Result<Vec<u8>, String> {
    Err("the user can run this command".into())
}
