//! Random git commands are undone.
