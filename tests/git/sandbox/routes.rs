//! Ways to leave behind something that the user's git would run.
