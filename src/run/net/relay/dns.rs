//! A name server that looks nothing up. It gives each name a made-up address, so that a connection
//! to that address can be judged by the name.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hickory_proto::op::{Message, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::link::Failure;
use crate::policy::hosts::HostName;

/// In 198.18.0.0/15, which is set aside for benchmarks.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
/// An address is never used again, or a program that kept it would reach another host.
const MAX_NAMES: usize = 65_536;
const MAX_QUERY_BYTES: u16 = 4096;
const TTL_SECONDS: u32 = 3600;

#[derive(Default)]
pub struct Names {
    in_order: RefCell<Vec<String>>,
    addresses: RefCell<BTreeMap<String, Ipv4Addr>>,
}

impl Names {
    /// The name that was given this address, or else the address itself.
    pub fn host_at(&self, address: IpAddr) -> HostName {
        if let IpAddr::V4(address) = address
            && let Some(index) = address.to_bits().checked_sub(FIRST_ADDRESS)
            && let Some(name) = self.in_order.borrow().get(index as usize)
        {
            return HostName::Name(name.clone());
        }
        HostName::Address(address)
    }

    fn address_of(&self, name: String) -> Result<Ipv4Addr, ResponseCode> {
        if let Some(address) = self.addresses.borrow().get(&name) {
            return Ok(*address);
        }
        let mut in_order = self.in_order.borrow_mut();
        if in_order.len() >= MAX_NAMES {
            return Err(ResponseCode::ServFail);
        }
        let address = Ipv4Addr::from_bits(FIRST_ADDRESS + in_order.len() as u32);
        in_order.push(name.clone());
        self.addresses.borrow_mut().insert(name, address);
        Ok(address)
    }

    /// Over TCP, each message follows its length.
    pub async fn serve(&self, client: &mut TcpStream) -> Result<(), Failure> {
        while let Ok(length) = client.read_u16().await {
            let malformed = || Failure::Failed("that is no DNS query".into());
            if length > MAX_QUERY_BYTES {
                return Err(malformed());
            }
            let mut query = vec![0; length.into()];
            client.read_exact(&mut query).await?;
            let reply = self.reply_to(&query).ok_or_else(malformed)?;
            let length = (reply.len() as u16).to_be_bytes();
            client.write_all(&[&length, &reply[..]].concat()).await?;
        }
        Ok(())
    }

    fn reply_to(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let request = Message::from_vec(bytes).ok()?;
        let [query] = &request.queries[..] else {
            return None;
        };
        let mut reply = Message::response(request.metadata.id, OpCode::Query);
        reply.metadata.recursion_desired = request.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.add_query(query.clone());
        match self.answer(query) {
            Ok(None) => {}
            Ok(Some(data)) => {
                reply.add_answer(Record::from_rdata(query.name().clone(), TTL_SECONDS, data));
            }
            Err(code) => reply.metadata.response_code = code,
        }
        reply.to_vec().ok()
    }

    fn answer(&self, query: &Query) -> Result<Option<RData>, ResponseCode> {
        let Ok(HostName::Name(name)) = HostName::parse(&query.name().to_ascii()) else {
            return Err(ResponseCode::NXDomain);
        };
        let last_label = name.rsplit('.').next().unwrap_or_default();
        let address: IpAddr = match (last_label, query.query_type()) {
            ("invalid" | "arpa", _) => return Err(ResponseCode::NXDomain),
            ("localhost", RecordType::A) => Ipv4Addr::LOCALHOST.into(),
            ("localhost", RecordType::AAAA) => Ipv6Addr::LOCALHOST.into(),
            (_, RecordType::A) => self.address_of(name)?.into(),
            _ => return Ok(None),
        };
        Ok(Some(address.into()))
    }
}
