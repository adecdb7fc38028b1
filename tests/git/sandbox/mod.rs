//! Git in commands and wrapped hosts.
