//! The user's own settings, and grants that hold only a part of a repository.
