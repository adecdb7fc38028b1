//! Where git folders are, the names in them, the small judged files and worktrees.
