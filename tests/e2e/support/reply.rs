//! Assertions on a JSON-RPC response.

use serde_json::Value;

/// The values of `error.data.code`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    PermissionDenied,
    InvalidPath,
    InvalidParams,
    FileLocked,
    IoError,
    FileNotFound,
    AlreadyExists,
    ConcurrencyConflict,
    QuotaExceeded,
    Timeout,
}

impl Code {
    pub(super) fn on_the_wire(self) -> (&'static str, i64) {
        match self {
            Self::PermissionDenied => ("PERMISSION_DENIED", -32602),
            Self::InvalidPath => ("INVALID_PATH", -32602),
            Self::InvalidParams => ("INVALID_PARAMS", -32602),
            Self::FileLocked => ("FILE_LOCKED", -32100),
            Self::IoError => ("IO_ERROR", -32603),
            Self::FileNotFound => ("FILE_NOT_FOUND", -31001),
            Self::AlreadyExists => ("ALREADY_EXISTS", -31002),
            Self::ConcurrencyConflict => ("CONCURRENCY_CONFLICT", -31003),
            Self::QuotaExceeded => ("QUOTA_EXCEEDED", -31004),
            Self::Timeout => ("TIMEOUT", -31005),
        }
    }
}

#[must_use = "say whether the request should succeed"]
pub struct Reply(pub Value);

impl Reply {
    /// Asserts success, and returns the result.
    #[track_caller]
    pub fn ok(mut self) -> Value {
        assert!(
            self.is_ok(),
            "expected a result, got {:.1000}",
            self.0.to_string()
        );
        self.0["result"].take()
    }

    pub fn is_ok(&self) -> bool {
        self.0.get("result").is_some() && self.0.get("error").is_none()
    }

    pub fn is(&self, code: Code) -> bool {
        self.0["error"]["data"]["code"] == code.on_the_wire().0
    }

    /// Asserts this failure, by name and by number.
    #[track_caller]
    pub fn fails(self, code: Code) -> Failure {
        let (name, number) = code.on_the_wire();
        assert!(
            self.is(code),
            "expected {name}, got {:.1000}",
            self.0.to_string()
        );
        self.fails_with_number(number)
    }

    #[track_caller]
    pub fn denied(self) -> Failure {
        self.fails(Code::PermissionDenied)
    }

    /// For JSON-RPC's own errors, which have no name.
    #[track_caller]
    pub fn fails_with_number(mut self, number: i64) -> Failure {
        assert!(
            self.0["error"]["code"] == number,
            "expected {number}, got {:.1000}",
            self.0.to_string()
        );
        let message = self.0["error"]["message"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        assert!(!message.is_empty(), "error {number} has no message");
        Failure {
            message,
            data: self.0["error"]["data"].take(),
        }
    }
}

pub struct Failure {
    pub message: String,
    pub data: Value,
}

impl Failure {
    #[track_caller]
    pub fn mentions(&self, text: &str) -> &Self {
        assert!(
            self.message.contains(text),
            "{:?} does not mention {text:?}",
            self.message
        );
        self
    }
}

/// An array of strings, sorted, for lists whose order is not promised.
#[track_caller]
pub fn strings(array: &Value) -> Vec<String> {
    let mut strings: Vec<String> =
        serde_json::from_value(array.clone()).expect("an array of strings");
    strings.sort();
    strings
}
