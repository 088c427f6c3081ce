//! Cross-origin requests, with Chromium as the judge.

use std::process::Command;

use edge_limiter_e2e::{Gateway, Result, json, output, token};
use edge_limiter_testbed::http::{Server, Site, whole};

/// Synchronous requests, so that they are over when the page has loaded.
const PAGE: &str = "<body><script>
function call(token) {
  const request = new XMLHttpRequest();
  request.open('PUT', 'GATEWAY/orders', false);
  if (token) request.setRequestHeader('authorization', 'Bearer ' + token);
  try { request.send(); } catch { return 'blocked'; }
  const names = ['retry-after', 'ratelimit-remaining', 'x-request-id'];
  const seen = names.filter(name => request.getResponseHeader(name));
  return [request.status, JSON.parse(request.response).error?.code, ...seen].filter(Boolean).join(' ');
}
document.body.innerText = ['TOKEN', 'TOKEN', null].map(call).join('; ');
</script>";

/// The page at `url` once its scripts have run. Chromium can look up no name but `localhost`.
pub(crate) fn chromium(gateway: &Gateway, url: &str) -> Result<String> {
    let mut command = Command::new("chromium");
    command.args(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --no-proxy-server --ignore-certificate-errors \
         --dump-dom"
            .split_whitespace(),
    );
    command.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1");
    command.arg(format!("--user-data-dir={}", gateway.path("profile").display()));
    if rustix::process::geteuid().is_root() {
        command.arg("--no-sandbox");
    }
    output(command.arg(url))
}

#[test]
fn a_page_can_read_replies_and_refusals_only_from_a_listed_origin() -> Result<()> {
    let config = |origin: &str| {
        format!(
            "auth: $JWT\ncors: {{origins: '{origin}'}}\nlimits: {{user: {{per: user, rate: 1/h}}}}"
        )
    };
    let gateway = Gateway::start(&config("https://app.example.com"))?;
    let page = (PAGE.replace("GATEWAY", &format!("http://{}", gateway.address())))
        .replace("TOKEN", &token(json!({"sub": "ada"})));
    let site = Server::start(Site::default(), move |_| {
        let page =
            http::Response::builder().header("content-type", "text/html").body(whole(page.clone()));
        async { Ok(page?) }
    })?;
    let shown = chromium(&gateway, &site.url())?;
    assert!(shown.contains("<body>blocked; blocked; blocked<"), "{shown}");

    gateway.reload(&config(&site.url()))?;
    let shown = chromium(&gateway, &site.url())?;
    let expected = "<body>200 ratelimit-remaining x-request-id; \
                    429 rate_limit_exceeded retry-after ratelimit-remaining x-request-id; 401 ";
    assert!(shown.contains(expected), "{shown}");
    assert_eq!(gateway.api.requests(), 1);
    Ok(())
}

#[test]
fn a_preflight_finds_the_route_of_its_method_and_origins_match_exactly() -> Result<()> {
    let gateway = Gateway::start(
        "
        auth: $JWT
        routes:
          orders:
            match: {path: /orders, methods: [PUT, GET]}
            upstream: api
            cors: {origins: 'https://*.example.com', credentials: true}",
    )?;
    for (origin, allowed) in [
        ("https://app.example.com", true),
        ("https://example.com", false),
        ("http://app.example.com", false),
        ("https://app.example.com.example.org", false),
        ("https://notexample.com", false),
        ("null", false),
    ] {
        let client = gateway.user("ada", "acme").header("origin", origin);
        let preflight = gateway.client().call("OPTIONS", "/orders").header("origin", origin);
        let preflight = preflight.header("access-control-request-method", "PUT").send()?;
        let reply =
            client.get("/orders?header=access-control-allow-origin:*&header=vary:accept")?;
        for reply in [&preflight, &reply] {
            assert_eq!(reply.header("access-control-allow-origin"), allowed.then_some(origin));
        }
        let varies = format!("{:?}", reply.headers.get_all("vary").iter().collect::<Vec<_>>())
            .to_lowercase();
        assert!(varies.contains("origin") && varies.contains("accept"), "{varies}");
    }
    Ok(())
}

#[test]
fn without_cors_a_preflight_goes_to_the_route_for_options() -> Result<()> {
    let gateway = Gateway::start("routes: {asking: {upstream: api, match: {methods: OPTIONS}}}")?;
    let call = gateway.client().call("OPTIONS", "/").header("origin", "https://app.example.com");
    assert_eq!(call.header("access-control-request-method", "PUT").send()?.status, 200);
    assert_eq!(gateway.api.requests(), 1);
    Ok(())
}
