//! TLS towards clients and towards upstreams.

use std::process::Command;

use edge_limiter_e2e::{Gateway, Result, Store, output};
use edge_limiter_testbed::{
    eventually,
    http::{Api, Authority, Identity, Site},
    instance::Setup,
};

pub(crate) const LISTENER: &str =
    "listeners: [{address: '127.0.0.1:0', tls: {certificates: [{cert: api.pem, key: api.key}]}}]";

fn install(setup: &Setup, name: &str, identity: &Identity) -> Result<()> {
    setup.write(&format!("{name}.pem"), &identity.certificate)?;
    setup.write(&format!("{name}.key"), &identity.key)
}

/// A gateway whose folder has `ca.pem`, and `api.pem` and `other.pem` with their keys.
pub(crate) fn secured(config: &str) -> Result<(Gateway, Authority)> {
    let authority = Authority::new()?;
    let gateway = Gateway::prepared(Store::Embedded, config, |setup| {
        install(&setup, "api", &authority.server(&["localhost", "127.0.0.1"])?)?;
        install(&setup, "other", &authority.server(&["*.example.com"])?)?;
        setup.file("ca.pem", authority.pem())
    })?;
    Ok((gateway, authority))
}

#[test]
fn curl_gets_through_with_every_version() -> Result<()> {
    let (gateway, _) = secured(LISTENER)?;
    for (options, version) in [
        ("--http1.1 --tls-max 1.2", "1.1"),
        ("--http1.1 --tlsv1.3", "1.1"),
        ("--no-alpn", "1.1"),
        ("--http2 --tls-max 1.2", "2"),
        ("--http2 --tlsv1.3", "2"),
    ] {
        let printed = output(
            Command::new("curl")
                .args(["--silent", "--fail", "--noproxy", "*", "--write-out", " %{http_version}"])
                .args(options.split(' '))
                .arg("--cacert")
                .arg(gateway.path("ca.pem"))
                .arg(format!("https://{}/?part=served", gateway.address())),
        )?;
        assert_eq!(printed, format!("served {version}"), "{options}");
    }
    let schemes = gateway.api.received().into_iter().map(|echo| echo.header("x-forwarded-proto"));
    assert_eq!(schemes.flatten().collect::<Vec<_>>(), ["https"; 5]);
    Ok(())
}

#[test]
fn the_certificate_is_chosen_by_name() -> Result<()> {
    let config = LISTENER.replace("api.key}", "api.key}, {cert: other.pem, key: other.key}");
    let (gateway, authority) = secured(&config)?;
    for name in ["localhost", "127.0.0.1", "api.example.com", "WWW.example.com"] {
        let client = gateway.client().tls(authority.client_config(None)?, name);
        assert_eq!(client.get("/")?.status, 200, "{name}");
    }
    Ok(())
}

#[test]
fn a_renewed_certificate_is_picked_up_and_a_half_written_one_is_not() -> Result<()> {
    let (gateway, old) = secured(LISTENER)?;
    let new = Authority::new()?;
    let renewed = new.server(&["localhost"])?;
    let trusting = |authority: &Authority| {
        anyhow::Ok(gateway.client().tls(authority.client_config(None)?, "localhost"))
    };
    let mut open = trusting(&old)?.connect()?;

    gateway.write("api.pem", &renewed.certificate)?;
    gateway.complaint("reload")?;
    assert_eq!(trusting(&old)?.get("/")?.status, 200);

    gateway.write("api.key", &renewed.key)?;
    eventually("the new certificate", || Ok(trusting(&new)?.get("/").is_ok()))?;
    assert_eq!(open.send(gateway.client().call("GET", "/"))?.status, 200);
    Ok(())
}

#[test]
fn a_client_certificate_is_an_identity() -> Result<()> {
    for client_auth in ["required", "optional"] {
        let tls = format!("client_ca: ca.pem, client_auth: {client_auth}, certificates");
        let (gateway, authority) = secured(&format!(
            "{}\nauth: {{client_certificates: {{}}}}\nlimits: {{org: {{per: org, rate: 2/day}}}}",
            LISTENER.replace("certificates", &tls)
        ))?;
        let showing = |identity: Option<Identity>| {
            gateway.client().tls(authority.client_config(identity.as_ref())?, "localhost").get("/")
        };
        let echo = showing(Some(authority.client("ada", "acme")?))?.echo()?;
        let identity = ["x-user-id", "x-org-id"].map(|name| echo.header(name).unwrap_or_default());
        assert_eq!(identity, ["ada", "acme"]);
        for (user, org, status) in
            [("bob", "acme", 200), ("eve", "acme", 429), ("eve", "globex", 200)]
        {
            assert_eq!(showing(Some(authority.client(user, org)?))?.status, status);
        }

        assert!(showing(Some(Authority::new()?.client("ada", "initech")?)).is_err());
        let without = showing(None).ok().map(|reply| reply.status);
        assert_eq!(without, (client_auth == "optional").then_some(401));
    }
    Ok(())
}

#[test]
fn a_revoked_client_certificate_is_refused_after_a_reload() -> Result<()> {
    let listener =
        |settings| LISTENER.replace("certificates", &format!("{settings}, certificates"));
    let (gateway, authority) = secured(&listener("client_ca: ca.pem"))?;
    let showing = |name| -> Result<_> {
        let config = authority.client_config(Some(&authority.client(name, "acme")?))?;
        Ok(gateway.client().tls(config, "localhost"))
    };
    // It goes on to resume this session, if it can.
    let eve = showing("eve")?;
    assert_eq!(eve.get("/")?.status, 200);

    gateway.write("revoked.pem", authority.revoking("bob", 1)? + &authority.revoking("eve", 2)?)?;
    gateway.reload(&listener("client_ca: ca.pem, client_crl: revoked.pem"))?;
    assert!(eve.get("/").is_err());
    assert_eq!(showing("ada")?.get("/")?.status, 200);
    for wrong in ["client_ca: ca.pem, client_crl: ca.pem", "client_crl: revoked.pem"] {
        assert!(gateway.reload(&listener(wrong)).is_err(), "{wrong}");
    }
    Ok(())
}

#[test]
fn an_upstream_is_verified_and_shown_a_certificate() -> Result<()> {
    let (authority, stranger) = (Authority::new()?, Authority::new()?);
    let trusting = "ca_file: ca.pem";
    let mutual = "ca_file: ca.pem, client_certificate: {cert: me.pem, key: me.key}";
    for (issuer, name, clients, settings, status) in [
        (&authority, "127.0.0.1", None, trusting, 200),
        (&authority, "127.0.0.1", None, "ca_file: ca.pem, protocol: http2", 200),
        (&authority, "127.0.0.1", None, "", 502),
        (&stranger, "127.0.0.1", None, trusting, 502),
        (&authority, "example.com", None, trusting, 502),
        (&authority, "127.0.0.1", Some(&authority), trusting, 502),
        (&authority, "127.0.0.1", Some(&authority), mutual, 200),
    ] {
        let tls = Some(issuer.server(&[name])?.server_config(clients)?);
        let api = Api::at(Site { tls, ..Site::default() })?;
        let config = format!("upstreams: {{api: {{endpoints: '{}', {settings}}}}}", api.url());
        let gateway = Gateway::prepared(Store::Embedded, &config, |setup| {
            install(&setup, "me", &authority.client("gateway", "acme")?)?;
            setup.file("ca.pem", authority.pem())
        })?;
        assert_eq!(gateway.client().statuses("/", 2)?, [status; 2], "{name}, {settings}");
    }
    Ok(())
}
