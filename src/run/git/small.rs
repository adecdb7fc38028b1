//! Judges git's small files by what they hold.

use super::Scene;
use super::names::Judged;

/// Not for the index and the config. The error says what to do instead.
pub fn check(_scene: &Scene, _file: Judged, _written: &[u8]) -> Result<(), String> {
    Err("the user can run this command".into())
}
