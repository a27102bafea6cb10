//! Reaching a host whose addresses work only in part.

use std::net::IpAddr;
use std::time::Duration;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    ConnectProxyConnector, ConnectionDetails, Connector, NextTimeout, RustlsConnector,
    TcpConnector, Transport, time,
};
use ureq::{Agent, Error};

/// For all of a host's addresses together, of which the first gets at least half.
const CONNECT_TIME: Duration = Duration::from_secs(4);

pub(super) fn agent(config: Config) -> Agent {
    let connector =
        ().chain(ConnectProxyConnector::default())
            .chain(BriefTcp::default())
            .chain(RustlsConnector::default());
    Agent::with_parts(config, connector, ThriftyResolver::default())
}

/// ureq starts a thread for every request, to limit the time of the look-up. An address needs none.
#[derive(Debug, Default)]
struct ThriftyResolver(DefaultResolver);

impl Resolver for ThriftyResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        mut timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        if host.parse::<IpAddr>().is_ok() {
            timeout.after = time::Duration::NotHappening;
        }
        self.0.resolve(uri, config, timeout)
    }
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
