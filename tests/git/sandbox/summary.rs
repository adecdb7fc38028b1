//! How git's changes are shown.
