//! Performs the calls that git needs answered in its own way. `run/git` judges them.

mod checkout;
mod drafts;
mod removals;
mod renames;

pub use checkout::{
    leaves_out, leaves_out_beneath, leaves_out_folder, leaves_out_link, makes_folder,
};
pub use drafts::open_draft;
pub use removals::prepare_removal;
pub use renames::rename;
