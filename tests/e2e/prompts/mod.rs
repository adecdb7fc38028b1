//! What the user is asked, and what each answer allows.

mod access_requests;
mod answers;
mod approvals;
mod dialogs;
mod show;
