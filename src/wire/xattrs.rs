//! The ACLs and `user.*` xattrs of a file or folder.

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
pub const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";
pub const NFS_ACL: &[u8] = b"system.nfs4_acl";

/// A POSIX ACL is a version, and then entries of a tag (2 bytes), permissions (2) and an id (4).
const ACL_HEADER_BYTES: usize = 4;
const ACL_ENTRY_BYTES: usize = 8;
const TAG_GROUP: u8 = 0x04;
const TAG_MASK: u8 = 0x10;
const TAG_OTHER: u8 = 0x20;

/// For each xattr: its name, a NUL, the length of its value in four bytes, and the value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "ByteBuf")]
pub struct Xattrs(ByteBuf);

fn split_first(bytes: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let (name, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == 0)?);
    let (length, rest) = rest[1..].split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((name, value, rest))
}

impl TryFrom<ByteBuf> for Xattrs {
    type Error = Errno;

    fn try_from(bytes: ByteBuf) -> Result<Xattrs, Errno> {
        Xattrs::try_from(&bytes[..])
    }
}

impl TryFrom<&[u8]> for Xattrs {
    type Error = Errno;

    fn try_from(mut unread: &[u8]) -> Result<Xattrs, Errno> {
        let mut xattrs = Xattrs::default();
        while !unread.is_empty() {
            let (name, value, rest) = split_first(unread).ok_or(Errno::INVAL)?;
            xattrs.push(name, value)?;
            unread = rest;
        }
        Ok(xattrs)
    }
}

impl Xattrs {
    pub const MAX_BYTES: usize = 128 * 1024;

    /// Other xattrs, such as capabilities and security labels, are never carried over.
    pub fn keeps(name: &[u8]) -> bool {
        [ACCESS_ACL, DEFAULT_ACL, NFS_ACL].contains(&name) || name.starts_with(b"user.")
    }

    pub fn push(&mut self, name: &[u8], value: &[u8]) -> Result<(), Errno> {
        if !Xattrs::keeps(name) || name.contains(&0) {
            return Err(Errno::INVAL);
        }
        let entry = [name, b"\0", &(value.len() as u32).to_le_bytes(), value].concat();
        if self.0.len() + entry.len() > Xattrs::MAX_BYTES {
            return Err(Errno::TOOBIG);
        }
        self.0.extend(entry);
        Ok(())
    }

    /// `try_from` reads this back.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Names and values.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let entries = std::iter::successors(split_first(&self.0), |(.., rest)| split_first(rest));
        entries.map(|(name, value, _)| (name, value))
    }

    /// These xattrs and `mode`, for a file that cannot have the group that they were meant for.
    /// Neither the new group nor the old one, which now counts among the others, gains anything.
    pub fn for_another_group(&self, mode: u32) -> Result<(Xattrs, u32), Errno> {
        let shared = mode >> 3 & mode & 0o7;
        let mut new_mode = mode & !0o077 | shared << 3 | shared;
        let mut narrowed = Xattrs::default();
        for (name, value) in self.iter().filter(|(name, _)| *name != NFS_ACL) {
            let mut value = value.to_vec();
            if name == ACCESS_ACL {
                // With an ACL the group's bits are its mask, which named users need.
                new_mode = mode & !0o007 | shared & u32::from(shut_group_out(&mut value));
            } else if name == DEFAULT_ACL {
                shut_group_out(&mut value);
            }
            narrowed.push(name, &value)?;
        }
        Ok((narrowed, new_mode))
    }
}

/// Leaves the group nothing, and others no more than the group had. Returns what that was.
fn shut_group_out(acl: &mut [u8]) -> u8 {
    let entries = acl.get_mut(ACL_HEADER_BYTES..).unwrap_or_default();
    let mut had = 0o7;
    // The kernel sorts entries by their tags.
    for [tag, _, permissions, ..] in entries.as_chunks_mut::<ACL_ENTRY_BYTES>().0 {
        match *tag {
            TAG_GROUP => had &= std::mem::take(permissions),
            TAG_MASK => had &= *permissions,
            TAG_OTHER => *permissions &= had,
            _ => {}
        }
    }
    had
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_acl(group: u8, other: u8) -> Xattrs {
        let mut acl = vec![2, 0, 0, 0];
        for (tag, permissions) in [(1, 6), (2, 6), (4, group), (0x10, 6), (0x20, other)] {
            acl.extend([tag, 0, permissions, 0, 9, 0, 0, 0]);
        }
        let mut xattrs = Xattrs::default();
        xattrs.push(ACCESS_ACL, &acl).unwrap();
        xattrs.push(b"user.empty", b"").unwrap();
        xattrs
    }

    #[test]
    fn only_whole_bounded_lists_of_kept_names_are_accepted() {
        let parse = |bytes: &[u8]| Xattrs::try_from(bytes);
        let good = with_acl(4, 4);

        assert_eq!(parse(good.as_bytes()).as_ref(), Ok(&good));
        assert_eq!(parse(&good.as_bytes()[..30]), Err(Errno::INVAL));
        assert_eq!(parse(b"security.capability\0\0\0\0\0"), Err(Errno::INVAL));
        assert_eq!(parse(&good.as_bytes().repeat(2000)), Err(Errno::TOOBIG));
    }

    #[test]
    fn nobody_gains_from_another_group() {
        for (before, after) in [(0o640, 0o600), (0o604, 0o600), (0o2775, 0o2755)] {
            assert_eq!(
                Xattrs::default().for_another_group(before).unwrap().1,
                after
            );
        }
        for (group, other, mode) in [(6, 4, 0o664), (0, 0, 0o660)] {
            let narrowed = with_acl(group, 4).for_another_group(0o664);
            assert_eq!(narrowed, Ok((with_acl(0, other), mode)));
        }
    }
}
