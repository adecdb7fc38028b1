//! Speaks to a known host's model service, with the key.

use hyper::body::Incoming;
use hyper::{Request, Response};

use super::link::{Caller, Failure};
use super::settings::Settings;

pub async fn answer(
    _: &'static Settings,
    _index: usize,
    _: &Caller,
    _: Request<Incoming>,
) -> Result<Response<Incoming>, Failure> {
    Err(Failure::Refused("there is no such service".into()))
}
