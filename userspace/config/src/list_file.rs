//! Address lists as people download them, for `block_files` and `trusted_proxies.files`.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use ipnet::IpNet;
use serde::Deserialize;

use crate::{Config, Lines, Located, Network, Problem};

const MAX_LINE_BYTES: usize = 4096;
/// Room for the longest list that the kernel takes, several times over.
const MAX_LINES: u64 = 10_000_000;

/// A line of Spamhaus's JSON. The last one describes the list and has a `type`.
#[derive(Deserialize)]
struct JsonLine {
    cidr: Option<Network>,
    r#type: Option<String>,
}

impl Config {
    /// The networks that `files` name, in order, without host bits or duplicates.
    pub fn read_lists(&self, files: &[Located<PathBuf>]) -> Result<Vec<IpNet>, Problem> {
        let mut networks = Vec::new();
        for path in files {
            let file = path.open().map_err(|problem| self.locate(problem))?;
            read(BufReader::new(file), path, &mut networks)?;
        }
        networks.sort_unstable();
        networks.dedup();
        Ok(networks)
    }

    /// Those in `trusted_proxies`, and in the files that it names.
    pub fn read_trusted_proxies(&self) -> Result<Vec<IpNet>, Problem> {
        let mut proxies = self.read_lists(&self.trusted_proxies.files)?;
        proxies.extend(self.trusted_proxies.networks.iter().map(|network| network.prefix()));
        Ok(proxies)
    }
}

fn read(input: impl BufRead, path: &Path, networks: &mut Vec<IpNet>) -> Result<(), Problem> {
    let mut lines = Lines::new(input, MAX_LINE_BYTES);
    for number in 1.. {
        let wrong = |message| Problem { file: Some(path.to_owned()), line: Some(number), message };
        if !lines.advance().map_err(|error| wrong(format!("cannot read it: {error}")))? {
            break;
        }
        if number > MAX_LINES {
            return Err(wrong("a list may have 10,000,000 lines".into()));
        }
        if lines.is_too_long() {
            return Err(wrong("this line is over 4,096 bytes; put one entry on each".into()));
        }
        networks.extend(parse(lines.line()).map_err(wrong)?);
    }
    Ok(())
}

fn parse(line: &[u8]) -> Result<Option<IpNet>, String> {
    // Comments come in any encoding, and files that were joined have a BOM in the middle.
    let line = String::from_utf8_lossy(line);
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.contains('\0') {
        return Err("this is not UTF-8 text; unpack the file, or save it as UTF-8".into());
    }
    if line.starts_with('{') {
        return match serde_json::from_str(line) {
            Ok(JsonLine { cidr: Some(network), .. }) => Ok(Some(network.prefix())),
            Ok(JsonLine { r#type: Some(_), .. }) => Ok(None),
            _ => {
                Err(r#"a JSON list has one object a line, such as {"cidr":"192.0.2.0/24"}"#.into())
            }
        };
    }
    match line.split(['#', ';']).next().unwrap_or_default().trim() {
        "" => Ok(None),
        entry => match entry.parse::<Network>() {
            Ok(network) => Ok(Some(network.prefix())),
            Err(error) => Err(format!("{error}; put one on each line, and comments after # or ;")),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &[u8]) -> Result<String, String> {
        let mut networks = Vec::new();
        read(text, Path::new("drop.txt"), &mut networks).map_err(|problem| problem.to_string())?;
        Ok(networks.iter().map(IpNet::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn lists_are_read_as_they_are_published() {
        let lists: [&[u8]; 6] = [
            b"# A list\r192.0.2.0/24\r198.51.100.7\r",
            b"192.0.2.0/24\n198.51.100.7",
            b"\xef\xbb\xbf; A list\r\n192.0.2.0/24 ; SBL1\r\n\r\n198.51.100.7/32;SBL2\r\n",
            b"#\n# caf\xe9\n  192.0.2.77/24\t# host bits\n::ffff:198.51.100.7\n",
            b"192.0.2.0/24\n\xef\xbb\xbf198.51.100.7\n",
            br#"{"cidr":"192.0.2.0/24","sblid":"SBL1","rir":"apnic"}
                {"cidr":"198.51.100.7/32","sblid":"SBL2","rir":"arin"}
                {"type":"metadata","timestamp":1700000000,"records":2}"#,
        ];
        for list in lists {
            assert_eq!(check(list).unwrap(), "192.0.2.0/24 198.51.100.7/32");
        }
    }

    #[test]
    fn anything_else_is_an_error_with_its_line() {
        let cases: [(&[u8], &str); 7] = [
            (b"192.0.2.1\n192.0.2.300\n", "drop.txt:2: \"192.0.2.300\" is not an address"),
            (b"010.0.0.0/8\n", "drop.txt:1: \"010.0.0.0/8\" is not an address"),
            (b"<!DOCTYPE html>\n", "drop.txt:1: \"<!DOCTYPE html>\" is not an address"),
            (b"192.0.2.0 255.255.255.0\n", "drop.txt:1: \"192.0.2.0 255.255.255.0\" is not"),
            (b"{\"error\":\"slow down\"}\n", "drop.txt:1: a JSON list has one object a line"),
            (b"\xff\xfe1\x009\x002\x00", "drop.txt:1: this is not UTF-8 text"),
            (&[b'1'; 5000], "drop.txt:1: this line is over 4,096 bytes"),
        ];
        for (list, start) in cases {
            let error = check(list).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}

#[cfg(test)]
mod fuzz {
    use std::net::IpAddr;

    use edge_limiter_fuzz::*;

    use super::*;

    const LINES: [&str; 5] = [
        "ENTRY\n",
        "\u{feff}ENTRY\r\n",
        "\n# 192.0.2.1\n \tENTRY ; SBL1 # a\n",
        "ENTRY#192.0.2.1\r\n",
        "{\"sblid\": \"#;\", \"cidr\": \"ENTRY\"}\n",
    ];

    fn network() -> impl Strategy<Value = IpNet> {
        (address(), 0..=128_u8)
            .prop_map(|(address, length)| IpNet::new(address, length).unwrap_or(address.into()))
    }

    fn list() -> impl Strategy<Value = (String, Vec<IpNet>)> {
        let line = (network(), prop::sample::select(&LINES)).prop_map(|(network, line)| {
            (line.replace("ENTRY", &Network(network).to_string()), network.trunc())
        });
        prop::collection::vec(line, 0..6).prop_map(|lines| lines.into_iter().unzip())
    }

    /// By the standard library alone: the address, and the prefix's count of host bits.
    fn plainly(entry: &str) -> Option<(IpAddr, u8)> {
        let (address, length) = entry.split_once('/').map_or((entry, None), |(a, b)| (a, Some(b)));
        let address: IpAddr = address.parse().ok()?;
        let bits: u8 = if address.is_ipv4() { 32 } else { 128 };
        let length = length.map_or(Some(bits), |length| length.parse().ok())?;
        Some((address.to_canonical(), bits.checked_sub(length)?))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_list_gives_the_networks_that_it_was_written_from((text, expected) in list()) {
            let mut networks = Vec::new();
            read(text.as_bytes(), Path::new("list"), &mut networks)?;
            prop_assert_eq!(networks, expected);
        }

        #[test]
        fn a_damaged_list_is_read_or_refused_at_one_of_its_lines(
            bytes in damaged(list().prop_map(|(text, _)| text)),
        ) {
            if let Err(problem) = read(&bytes[..], Path::new("list"), &mut Vec::new()) {
                let lines = bytes.split(|&byte| b"\r\n".contains(&byte)).count() as u64;
                prop_assert!(problem.line.is_some_and(|line| (1..=lines).contains(&line)));
            }
        }

        #[test]
        fn a_damaged_entry_is_refused_or_has_one_reading(
            entry in damaged_text(network().prop_map(|network| network.to_string())),
        ) {
            if let Ok(Network(network)) = entry.parse() {
                let host_bits = network.max_prefix_len() - network.prefix_len();
                let reading = (network.addr().to_canonical(), host_bits);
                prop_assert_eq!(Some(reading), plainly(entry.trim()), "{:?}", entry);
            }
        }
    }
}
