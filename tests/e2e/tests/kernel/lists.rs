//! Block files as people download them.

use std::net::{IpAddr, Ipv4Addr};

use edge_limiter_e2e::Result;
use edge_limiter_testbed::net::{CLIENT, source, source_v6};

use crate::host::Host;

/// In the manner of FireHOL's level 1, which covers private ranges and the test host's own.
const NETSET: &str = "\u{feff}#\r\n# A netset\r\n#\r\n0.0.0.0/8\r\n10.0.0.0/8\r\n127.0.0.0/8\r\n\
    192.0.0.0/16\r\n192.168.0.0/16\r\n198.18.1.77/24 # host bits\r\n198.18.2.1\r\n198.18.2.1\r\n";
const TEXT: &str = "; A list\n; Expires: soon\n198.18.3.0/24 ; SBL1\n";
const JSON: &str = r#"{"cidr":"198.18.4.0/24","sblid":"SBL2","rir":"arin"}
{"cidr":"2001:db8:8000::/48","sblid":"SBL3","rir":"ripencc"}
{"type":"metadata","timestamp":1700000000,"size":120,"records":2}
"#;

fn with_list(list: &str) -> Result<Host> {
    Host::prepared("block_files: [drop.txt]", |setup| setup.file("drop.txt", list))
}

fn addresses(count: u32) -> String {
    (0..count).map(|index| format!("{}\n", Ipv4Addr::from_bits(0x0b00_0000 + index))).collect()
}

#[test]
fn downloaded_lists_block_what_they_name_but_not_the_hosts_own_networks() -> Result<()> {
    let host = Host::prepared("block_files: [level1.netset, drop.txt, drop.json]", |setup| {
        setup.file("level1.netset", NETSET)?.file("drop.txt", TEXT)?.file("drop.json", JSON)
    })?;
    let private: IpAddr = Ipv4Addr::new(10, 1, 2, 3).into();
    host.network.client.ip(&format!("address add {private} dev lo"))?;
    for listed in [source(256), source(513), source(768), source(1024), source_v6(1)] {
        assert!(!host.hears(listed)?, "{listed}");
    }
    for spared in [CLIENT, private, source(514), source_v6(1 << 16)] {
        assert!(host.hears(spared)?, "{spared}");
    }
    assert_eq!(host.packets("block_list")?, 5);
    assert_eq!(host.status()?["block_list"]["entries"], 10);

    host.instance.run("allow 198.18.3.0")?;
    assert!(host.hears(source(768))?);
    Ok(())
}

#[test]
fn a_reload_swaps_the_list_without_a_gap() -> Result<()> {
    let host = with_list("198.18.0.1\n198.18.0.2\n")?;
    let _flood = host.udp_flood(&[source(1)])?;
    host.wait_for("block_list")?;
    host.instance.write("drop.txt", addresses(50_000) + "198.18.0.1\n198.18.0.3\n")?;
    host.instance.run("reload")?;
    assert_eq!((host.hears(source(2))?, host.hears(source(3))?), (true, false));
    assert_eq!(host.arrived()?, 0);
    Ok(())
}

#[test]
fn a_list_that_is_wrong_or_too_long_is_refused_and_the_old_one_stays() -> Result<()> {
    let host = with_list("198.18.0.1\n")?;
    for (list, complaint) in [
        ("198.18.0.2\n<html>\n".to_owned(), "drop.txt:2"),
        (addresses(2_000_000) + "198.18.0.2\n", "2000001 different entries"),
    ] {
        host.instance.write("drop.txt", list)?;
        let printed = host.instance.complaint("reload")?;
        assert!(printed.contains(complaint), "{printed}");
        assert_eq!((host.hears(source(1))?, host.hears(source(2))?), (false, true));
    }
    Ok(())
}
