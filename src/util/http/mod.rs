//! What the gateway and the proxy's remote end share of HTTP and TLS.

pub mod headers;
pub mod sse;

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
)]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
