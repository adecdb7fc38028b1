//! Reads server-sent events, holding no more than a limit in memory.

use std::time::Duration;

const MAX_ID_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct TooLong;

#[derive(Default)]
pub struct Events {
    limit: usize,
    line: Vec<u8>,
    data: Vec<u8>,
    after_return: bool,
    /// The id of the event being read, which counts only once that event is whole.
    next_id: Option<Vec<u8>>,
    pub last_id: Option<Vec<u8>>,
    /// How long the server wants us to wait before reconnecting.
    pub retry: Option<Duration>,
    /// Whether this connection has brought data or a new id.
    pub has_advanced: bool,
}

impl Events {
    pub fn new(limit: usize) -> Events {
        Events {
            limit,
            ..Events::default()
        }
    }

    /// A new connection starts at a new event.
    pub fn reconnect(&mut self) {
        *self = Events {
            last_id: self.last_id.take(),
            retry: self.retry,
            ..Events::new(self.limit)
        };
    }

    /// The bytes of the event that is not whole yet.
    pub fn held(&self) -> usize {
        self.line.len() + self.data.len()
    }

    /// Returns the data of each event that `bytes` completes.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<Vec<Vec<u8>>, TooLong> {
        let mut complete = Vec::new();
        while !bytes.is_empty() {
            if std::mem::take(&mut self.after_return) && bytes[0] == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            self.line
                .extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            if self.held() > self.limit {
                return Err(TooLong);
            }
            let Some(end) = end else { break };
            (self.after_return, bytes) = (bytes[end] == b'\r', &bytes[end + 1..]);
            complete.extend(self.take_line());
        }
        Ok(complete)
    }

    fn take_line(&mut self) -> Option<Vec<u8>> {
        let line = std::mem::take(&mut self.line);
        if line.is_empty() {
            if let Some(id) = self.next_id.take() {
                let id = Some(id).filter(|id| !id.is_empty());
                self.has_advanced |= id != self.last_id;
                self.last_id = id;
            }
            let data = std::mem::take(&mut self.data);
            let has_data = !data.trim_ascii().is_empty();
            self.has_advanced |= has_data;
            return has_data.then_some(data);
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let (field, value) =
            memchr::memchr(b':', line).map_or((line, &[][..]), |at| (&line[..at], &line[at + 1..]));
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" => self.data.extend(value.iter().chain(b"\n")),
            b"id" if value.len() <= MAX_ID_BYTES => self.next_id = Some(value.into()),
            b"retry" => {
                if let Ok(milliseconds) = String::from_utf8_lossy(value).parse() {
                    self.retry = Some(Duration::from_millis(milliseconds));
                }
            }
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_however_the_bytes_arrive() {
        let stream =
            b": hi\r\nid: 7\r\nretry: 50\r\ndata: a\r\ndata:b\r\n\r\ndata:\n\nid: 8\ndata: cut";
        for size in 1..stream.len() {
            let mut events = Events::new(100);
            let found: Vec<_> = stream
                .chunks(size)
                .flat_map(|chunk| events.feed(chunk).unwrap())
                .collect();
            assert_eq!(found, [b"a\nb\n"]);
            assert_eq!(
                (events.last_id, events.retry),
                (Some(b"7".into()), Some(Duration::from_millis(50)))
            );
        }
    }

    #[test]
    fn an_endless_event_is_refused() {
        let mut events = Events::new(100);
        assert_eq!(
            (0..100).find_map(|_| events.feed(b"data: xxxx\n").err()),
            Some(TooLong)
        );
    }
}
