//! Asks the kernel which link a packet would leave by, as `ip route get` does.

use std::io;
use std::net::IpAddr;

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

// From linux/rtnetlink.h.
const RTM_NEWROUTE: u16 = 24;
const RTM_GETROUTE: u16 = 26;
const NLM_F_REQUEST: u16 = 1;
const RTA_DST: u16 = 1;
const RTA_SRC: u16 = 2;
const RTA_OIF: u16 = 4;
/// A message's header and its `rtmsg`, after which the attributes come.
const HEADER_BYTES: usize = 16 + 12;

/// The link's index. It is an error if there is no route.
pub(super) fn link_for(from: IpAddr, to: IpAddr) -> io::Result<u32> {
    let socket = socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    send(&socket, &request(from, to), SendFlags::empty())?;
    let mut reply = [0; 1024];
    let (length, _) = recv(&socket, &mut reply, RecvFlags::empty())?;
    link_in(&reply[..length]).ok_or(io::ErrorKind::NetworkUnreachable.into())
}

fn request(from: IpAddr, to: IpAddr) -> Vec<u8> {
    let (family, bits) = if from.is_ipv4() {
        (AddressFamily::INET, 32)
    } else {
        (AddressFamily::INET6, 128)
    };
    let mut message = vec![0; HEADER_BYTES];
    message[4..6].copy_from_slice(&RTM_GETROUTE.to_ne_bytes());
    message[6..8].copy_from_slice(&NLM_F_REQUEST.to_ne_bytes());
    message[16..19].copy_from_slice(&[family.as_raw() as u8, bits, bits]);
    for (kind, ip) in [(RTA_DST, to), (RTA_SRC, from)] {
        message.extend((4 + u16::from(bits / 8)).to_ne_bytes());
        message.extend(kind.to_ne_bytes());
        match ip {
            IpAddr::V4(ip) => message.extend(ip.octets()),
            IpAddr::V6(ip) => message.extend(ip.octets()),
        }
    }
    let length = message.len() as u32;
    message[..4].copy_from_slice(&length.to_ne_bytes());
    message
}

fn link_in(reply: &[u8]) -> Option<u32> {
    if number_at(reply, 4)? != RTM_NEWROUTE {
        return None;
    }
    let mut attributes = reply.get(HEADER_BYTES..)?;
    while number_at(attributes, 2)? != RTA_OIF {
        let length = usize::from(number_at(attributes, 0)?).max(4);
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
    Some(u32::from_ne_bytes(*attributes.get(4..)?.first_chunk()?))
}

fn number_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
