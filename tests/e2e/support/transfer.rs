//! A large binary file, moved in chunks of 1 MiB that each carry their number.

use std::sync::LazyLock;

use base64_simd::STANDARD;
use serde_json::json;

use super::{MIB, Peer};

/// A multiple of three, so that the stamp and the body can be encoded apart, and the body only once.
const STAMP: usize = 12;

static BODY: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..=u8::MAX).cycle().take(MIB - STAMP).collect());
static ENCODED_BODY: LazyLock<String> = LazyLock::new(|| STANDARD.encode_to_string(&*BODY));

pub fn chunk(index: usize) -> Vec<u8> {
    [stamp(index).as_bytes(), &BODY].concat()
}

fn stamp(index: usize) -> String {
    format!("{index:0STAMP$}")
}

fn encoded_chunk(index: usize) -> String {
    STANDARD.encode_to_string(stamp(index)) + &ENCODED_BODY
}

#[track_caller]
pub fn upload(peer: &mut Peer, path: &str, chunks: usize) {
    let path = json!(path);
    for index in 0..chunks {
        let (offset, content) = (index * MIB, encoded_chunk(index));
        let params = format!(
            r#"{{"path":{path},"create":true,"offset":{offset},"encoding":"base64","content":"{content}"}}"#
        );
        let id = peer.send_serialized("files/write", &params);
        assert_eq!(peer.reply(id).ok()["bytesWritten"], MIB);
    }
}

/// Reads back what `upload` wrote, and checks every byte.
#[track_caller]
pub fn download(peer: &mut Peer, path: &str, chunks: usize) {
    for index in 0..chunks {
        let params = json!({"path": path, "encoding": "base64", "offset": index * MIB});
        let result = peer.call("files/read", params).ok();
        assert!(
            result["content"] == encoded_chunk(index),
            "chunk {index} differs"
        );
        assert_eq!(result["size"], chunks * MIB);
        assert_eq!(result["eof"], index + 1 == chunks);
    }
}
