//! Git's index: what a tree sees of it, and what of a new one lands.

use super::Scene;

pub struct Landing {
    pub bytes: Vec<u8>,
    /// Only cached times differ from the real index, so there is nothing to record.
    pub is_refresh: bool,
}

/// `None` if the tree may read the real file.
pub fn view(_scene: &Scene, _real: &[u8]) -> Result<Option<Vec<u8>>, String> {
    Ok(None)
}

/// What takes the place of `real`, which is empty for a new file.
pub fn land(_scene: &Scene, _real: &[u8], _written: &[u8]) -> Result<Landing, String> {
    Err("the user can run this command".into())
}

/// Equal for two indexes that differ only in cached times and caches. `None` if it is no index.
pub fn fingerprint(_index: &[u8]) -> Option<[u8; 32]> {
    None
}
