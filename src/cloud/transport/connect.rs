//! Reaching a host whose addresses, or whose name server, work only in part.

use std::net::SocketAddr;
use std::time::Duration;

use dns_lookup::{AddrFamily, AddrInfoHints, SockType, getaddrinfo};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    ConnectProxyConnector, ConnectionDetails, Connector, NextTimeout, RustlsConnector,
    TcpConnector, Transport,
};
use ureq::{Agent, Error};

/// For all of a host's addresses together, of which the first gets at least half.
const CONNECT_TIME: Duration = Duration::from_secs(4);
/// ureq has room for 16.
const MAX_ADDRESSES: usize = 8;

pub(super) fn agent(config: Config) -> Agent {
    let connector =
        ().chain(ConnectProxyConnector::default())
            .chain(BriefTcp::default())
            .chain(RustlsConnector::default());
    Agent::with_parts(config, connector, ForgivingResolver::default())
}

/// A VPC endpoint has an address in each zone, and failover happens just when one zone is ill.
/// ureq's own limit would also cut a slow TLS handshake short.
#[derive(Debug, Default)]
struct BriefTcp(TcpConnector);

impl<In: Transport> Connector<In> for BriefTcp {
    type Out = <TcpConnector as Connector<In>>::Out;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        chained: Option<In>,
    ) -> Result<Option<Self::Out>, Error> {
        let mut brief = ConnectionDetails {
            addrs: details.addrs.clone(),
            current_time: details.current_time.clone(),
            run_connector: details.run_connector.clone(),
            register_shutdown: details.register_shutdown.clone(),
            ..*details
        };
        brief.timeout.after = brief.timeout.after.min(CONNECT_TIME.into());
        self.0.connect(&brief, chained)
    }
}

/// musl fails a look-up if the AAAA query or a search domain gets a bad answer, which glibc forgives.
#[derive(Debug, Default)]
struct ForgivingResolver(DefaultResolver);

impl Resolver for ForgivingResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        let cause = match self.0.resolve(uri, config, timeout) {
            Err(cause @ Error::Io(_)) => cause,
            answer => return answer,
        };
        let mut addresses = self.empty();
        for address in ipv4_only(uri).into_iter().take(MAX_ADDRESSES) {
            addresses.push(address);
        }
        if addresses.is_empty() {
            Err(cause)
        } else {
            Ok(addresses)
        }
    }
}

fn ipv4_only(uri: &Uri) -> Vec<SocketAddr> {
    let name = format!("{}.", uri.host().unwrap_or_default().trim_end_matches('.'));
    let usual_port = if uri.scheme_str() == Some("https") {
        443
    } else {
        80
    };
    let port = uri.port_u16().unwrap_or(usual_port).to_string();
    let hints = AddrInfoHints {
        address: AddrFamily::Inet.into(),
        socktype: SockType::Stream.into(),
        ..AddrInfoHints::default()
    };
    let found = getaddrinfo(Some(&name), Some(&port), Some(hints));
    found
        .into_iter()
        .flatten()
        .flatten()
        .map(|info| info.sockaddr)
        .collect()
}
