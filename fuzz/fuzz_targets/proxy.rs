//! The real proxy, with `cat` as its server, so that each line arrives once from each side.
//! What is not ours must come back byte for byte, and a `files/*` request must never reach the host.
#![no_main]

use std::sync::{LazyLock, Mutex};

use grantfs::testing::{Message, parse};
use grantfs_fuzz::{Session, be_grantfs_if_asked, scratch, start};

const END: &[u8] = br#"{"jsonrpc":"2.0","method":"end of this input"}"#;

static PROXY: LazyLock<Mutex<Session>> =
    LazyLock::new(|| Mutex::new(start(&scratch(), "proxy", &["--", "/bin/cat"])));

fn is_plainly_not_ours(message: &Message) -> bool {
    match message {
        Message::Notification { method, .. } => !method.starts_with("notifications/"),
        Message::Response { id, .. } => !id.is_own(),
        Message::Request { .. } => false,
    }
}

libfuzzer_sys::fuzz_target!(init: be_grantfs_if_asked(), |input: &[u8]| {
    let mut proxy = PROXY.lock().unwrap();
    for line in input.split(|byte| *byte == b'\n').filter(|line| *line != END) {
        proxy.send(line);
        proxy.send(END);
        let echoed: Vec<_> = std::iter::repeat_with(|| proxy.receive()).take_while(|echo| echo != END).collect();
        for echo in &echoed {
            let is_leak = matches!(parse(echo), Ok(Message::Request { method, .. }) if method == "files/read");
            assert!(!is_leak, "the host got a request that was ours to answer");
        }
        match parse(line) {
            Ok(message) if is_plainly_not_ours(&message) => assert!(echoed.iter().any(|echo| echo == line)),
            // Answered, so that the proxy's table of open requests does not fill up.
            Ok(Message::Request { id, .. }) => proxy.send(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{}}}}"#, id.json()).as_bytes()),
            _ => {}
        }
    }
});
