//! The usual proxy variables.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};

use crate::cloud::env;
use crate::error::{Error, Result};

/// The proxy that `variable` names, in lower or upper case.
pub(crate) fn named_by(variable: &str) -> Result<Option<Proxy>> {
    let Some(url) = either_case(variable) else {
        return Ok(None);
    };
    match Proxy::new(&url) {
        Ok(proxy) if matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) => {
            Ok(Some(proxy))
        }
        Ok(_) => Err(Error::usage(format!(
            "{} is a SOCKS proxy, which volinit cannot use",
            variable.to_uppercase()
        ))
        .fix("Unset it for volinit, or name an HTTP proxy")),
        // The value stays out of the message, since it may hold a password.
        Err(_) => Err(
            Error::usage(format!("{} is not a usable proxy", variable.to_uppercase()))
                .fix("Write it as http://HOST:PORT"),
        ),
    }
}

/// Whether `NO_PROXY` says to reach this host directly.
pub(crate) fn is_exempt(uri: &Uri) -> bool {
    either_case("no_proxy").is_some_and(|list| is_listed(&list, uri))
}

fn either_case(variable: &str) -> Option<String> {
    env(variable).or_else(|| env(&variable.to_uppercase()))
}

/// Whether the list names this host, a domain above it or a range that holds its address.
fn is_listed(list: &str, uri: &Uri) -> bool {
    let mut names = vec![
        uri.host()
            .unwrap_or_default()
            .trim_matches(['[', ']'])
            .to_lowercase(),
    ];
    names.extend(
        uri.authority()
            .map(|with_port| with_port.as_str().to_lowercase()),
    );
    list.split([',', ' '])
        .filter(|entry| !entry.is_empty())
        .any(|entry| {
            let domain = entry.trim_start_matches(['*', '.']).to_lowercase();
            entry == "*"
                || is_in_range(&names[0], entry)
                || names.iter().any(|name| is_within(name, &domain))
        })
}

fn is_in_range(host: &str, range: &str) -> bool {
    match (host.parse::<IpAddr>(), range.parse::<IpNet>()) {
        (Ok(address), Ok(range)) => range.contains(&address),
        _ => false,
    }
}

fn is_within(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_a_host_and_its_subdomains_only() {
        let uri = "https://ec2.example.test:8443/".parse().unwrap();
        for list in [
            "*",
            "a, example.test",
            ".example.test",
            "*.EXAMPLE.test",
            "ec2.example.test:8443",
        ] {
            assert!(is_listed(list, &uri), "{list}");
        }
        for list in ["", ",", "ample.test", "ec2.example", "ec2.example.test:1"] {
            assert!(!is_listed(list, &uri), "{list}");
        }
    }
}
