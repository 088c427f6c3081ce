//! Reads forwarding headers from the right, where proxies write, so that nothing a client put
//! further left can change the reading. Each hop is an address, or `None` if it names none.

use std::net::IpAddr;

use http::{HeaderName, header};

/// The hops in one line of the header `name`, the latest first.
pub(super) fn hops(name: &HeaderName, line: &[u8]) -> impl Iterator<Item = Option<IpAddr>> {
    let has_parameters = name == header::FORWARDED;
    pieces(line, b',')
        .map(move |hop| address_in(if has_parameters { for_parameter(hop)? } else { hop }))
}

/// The same for a logged `X-Forwarded-For`.
pub fn listed_hops(line: &[u8]) -> impl Iterator<Item = Option<IpAddr>> {
    pieces(line, b',').map(address_in)
}

/// RFC 7239: `for="[2001:db8::1]:4711";proto=https`.
fn for_parameter(element: &[u8]) -> Option<&[u8]> {
    let mut pairs = pieces(element, b';').filter_map(|pair| pair.split_at_checked(4));
    pairs.find(|(name, _)| name.eq_ignore_ascii_case(b"for=")).map(|(_, value)| value)
}

/// Splits outside quotes only: a proxy quotes the `Host` that a client sent, separators and all.
fn pieces(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut is_quoted, mut follows_quote) = (false, false);
    let is_separator = move |&byte: &u8| {
        // Going leftwards, a quote's backslash comes after it, and undoes it.
        is_quoted ^= byte == b'"' || (byte == b'\\' && follows_quote && !is_quoted);
        follows_quote = byte == b'"';
        byte == separator && !is_quoted
    };
    text.rsplit(is_separator).map(<[u8]>::trim_ascii).filter(|piece| !piece.is_empty())
}

/// Without any port, which RFC 7239 lets a proxy disguise as a word.
fn address_in(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?.trim_matches('"');
    let address: IpAddr = match node.strip_prefix('[') {
        Some(rest) => rest.split_once(']')?.0.parse().ok()?,
        None => node.parse().ok().or_else(|| node.split_once(':')?.0.parse().ok())?,
    };
    Some(address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_for_parameter_names_the_client() {
        for line in [
            r#"for=192.0.2.7;host="a,for=198.51.100.6""#,
            r#"host="a;for=198.51.100.6";for=192.0.2.7"#,
            r#"for=192.0.2.7;host="a\";for=198.51.100.6;b=\"\\""#,
            r#"for="198.51.100.6, For="192.0.2.7:_hidden""#,
        ] {
            let client = hops(&header::FORWARDED, line.as_bytes()).next();
            assert_eq!(client, Some(Some([192, 0, 2, 7].into())), "{line}");
        }
    }
}

#[cfg(test)]
mod fuzz {
    use edge_limiter_fuzz::*;

    use super::*;

    /// An address as proxies write it, and the host that its client asked for, ready for quotes.
    fn hop() -> impl Strategy<Value = (IpAddr, String, String)> {
        let host = r#"([a,; ]|for=198\.51\.100\.6|\\"|\\\\){0,6}"#;
        (address(), "(:[1-9][0-9]{0,3})?", any::<bool>(), host).prop_map(
            |(address, port, is_v6, host)| {
                let node = match address {
                    IpAddr::V4(v4) if is_v6 => format!("[{}]{port}", v4.to_ipv6_mapped()),
                    IpAddr::V6(v6) if is_v6 || !port.is_empty() => format!("[{v6}]{port}"),
                    _ => format!("{address}{port}"),
                };
                (address, node, host)
            },
        )
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_proxies_appended_is_read_whatever_the_client_sent(
            sent in damaged(r#"for="\[::1\]";host="a", 198\.51\.100\.6"#),
            added in prop::collection::vec(hop(), 1..4),
            comma in ",[ \t,]{0,2}",
            element in r#"for="NODE"(;host="HOST")?|host="HOST"; ?FOR="NODE";proto=https"#,
        ) {
            let line = |form: &str| {
                let written = added.iter().map(|(_, node, host)| {
                    format!("{comma}{}", form.replace("NODE", node).replace("HOST", host))
                });
                [&sent, written.collect::<String>().as_bytes()].concat()
            };
            let expected: Vec<_> = added.iter().rev().map(|hop| Some(hop.0)).collect();
            let listed: Vec<_> = hops(&HeaderName::from_static("x-forwarded-for"), &line("NODE")).collect();
            let forwarded: Vec<_> = hops(&header::FORWARDED, &line(&element)).collect();
            prop_assert!(listed.starts_with(&expected), "{:?}", listed);
            prop_assert!(forwarded.starts_with(&expected), "{:?}", forwarded);
        }
    }
}
