//! Performs the calls that git needs answered in its own way. `run/git` judges them.

mod checkout;
mod drafts;
mod renames;

pub use checkout::{leaves_out, leaves_out_link, makes_folder};
pub use drafts::open_draft;
pub use renames::rename;
