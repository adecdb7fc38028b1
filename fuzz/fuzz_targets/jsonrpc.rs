//! Our envelope parser against serde_json's full one: a server must not see another method than we did.
#![no_main]

use grantfs::testing::{Events, Message, member, parse, parse_batch, with_member};
use serde_json::Value;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    let _ = (parse_batch(line), Events::new(256).feed(line));
    let (parsed, Ok(mut full)) = (parse(line), serde_json::from_slice::<Value>(line)) else {
        return;
    };
    match parsed {
        Ok(Message::Request { method, .. } | Message::Notification { method, .. }) => {
            assert_eq!(full["method"], *method)
        }
        Ok(Message::Response { .. }) => assert!(full["method"].is_null()),
        Err((id, failure)) => {
            assert!(serde_json::from_slice::<&RawValue>(&failure.line(&id)).is_ok())
        }
    }

    let raw: &RawValue = serde_json::from_slice(line).unwrap();
    if let Some(changed) = with_member(Some(raw), &["added"], "1").filter(|_| full.is_object()) {
        full["added"] = 1.into();
        assert_eq!(serde_json::from_str::<Value>(changed.get()).unwrap(), full);
        assert_eq!(member(&changed, &["added"]).map(RawValue::get), Some("1"));
    }
});
