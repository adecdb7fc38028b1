//! `grantfs attach`: copies between stdio and the session that wraps this process.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use super::Stop;
use crate::run::ATTACH_PATH;

/// `io::copy` would use `splice`, which holds a pipe's lock while it waits.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
        to.flush()?;
    }
    Ok(())
}

pub fn run() -> Result<(), Stop> {
    let outside = |_| {
        "`grantfs attach` works only inside `grantfs run`; elsewhere use `grantfs DIR`".to_owned()
    };
    pass_on(File::open(ATTACH_PATH).map_err(outside)?)
}

pub fn pass_on(session: File) -> Result<(), Stop> {
    let session = UnixStream::from(OwnedFd::from(session));
    let requests = session.try_clone().map_err(|error| error.to_string())?;
    std::thread::spawn(move || {
        let _ = copy(io::stdin(), &requests);
        requests.shutdown(Shutdown::Write)
    });
    Ok(copy(&session, io::stdout())
        .map_err(|error| format!("the connection has ended: {error}"))?)
}
