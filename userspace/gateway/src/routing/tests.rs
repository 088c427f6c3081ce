use std::path::Path;

use edge_limiter_config::{Config, Flags};
use http::Request;
use proptest::{collection::vec, prelude::*, sample::select};

use super::*;

const ROUTES: &str = r#"
upstreams: {api: {endpoints: http://127.0.0.1:1}}
routes:
  public: {upstream: api, match: {path_prefix: /public}}
  secret: {upstream: api, match: {path_prefix: /public/secret}}
  login: {upstream: api, match: {path: /public/login, methods: POST}}
  report: {upstream: api, match: {path: /public/report, methods: GET}}
  file: {upstream: api, match: {path: "/files/{name}"}}
  readme: {upstream: api, match: {path: /files/readme}}
  tagged: {upstream: api, match: {path_prefix: /public, headers: {version: two}}}
  asked: {upstream: api, match: {path_prefix: /public, query: {debug: "a b"}}}
  tenant: {upstream: api, match: {host: "*.example.com", path_prefix: /public/x}}
  own: {upstream: api, match: {host: a.example.com, path_prefix: /public/x/y}}
  cafe: {upstream: api, match: {path: /café}}
"#;

/// The route's name or the refusal's status, for `METHOD TARGET [HEADER:VALUE]`.
fn outcome(request: &str) -> String {
    let config = Config::parse(ROUTES, Path::new(""), Flags::default()).unwrap();
    let router = Router::new(config.routes.values().map(|route| &route.matches));
    let mut words = request.split(' ');
    let (method, target) = (words.next().unwrap(), words.next().unwrap());
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let builder =
        Request::builder().method(method).uri(format!("{}{query}", normal_path(path).unwrap()));
    let builder = words
        .filter_map(|word| word.split_once(':'))
        .fold(builder, |builder, (name, value)| builder.header(name, value));
    let (head, ()) = builder.body(()).unwrap().into_parts();
    match router.find(Scheme::Http, &head.method, &head) {
        Ok(found) => config.routes.get_index(found.route).unwrap().0.value.clone(),
        Err(refusal) => refusal.code().status().as_str().to_owned(),
    }
}

#[test]
fn the_most_specific_route_wins() {
    let rows = [
        ("GET /public", "public"),
        ("GET /public/", "public"),
        ("GET /publicity", "404"),
        ("GET /public/secret/a", "secret"),
        ("GET /public/login", "public"),
        ("POST /public/login version:two", "login"),
        ("HEAD /public/report", "report"),
        ("GET /files/a", "file"),
        ("GET /files/readme", "readme"),
        ("GET /files/", "404"),
        ("GET /public/a?debug=a+b version:two", "tagged"),
        ("GET /public/a?x=1&debug=a%20b", "asked"),
        ("GET /public/x/y host:A.example.com.:8080", "own"),
        ("GET /public/x host:a.example.com", "tenant"),
        ("GET /public/x host:deep.b.example.com", "tenant"),
        ("GET /public/x host:example.com", "public"),
        ("GET /caf%C3%A9", "cafe"),
    ];
    for (request, expected) in rows {
        assert_eq!(outcome(request), expected, "{request}");
    }
}

#[test]
fn no_spelling_slips_past_a_route() {
    let rows = [
        ("POST /public/a/../login", "login"),
        ("POST /public/%6Cogin", "login"),
        ("POST /public/a/%2e%2E/login", "login"),
        ("POST /public//login", "400"),
        ("POST /public/login/", "400"),
        ("POST /public/LOGIN", "400"),
        ("POST /public/login;v=1", "400"),
        ("GET /public/a/..;/secret", "400"),
        ("GET /public/a\\..\\secret", "400"),
        ("GET /public/secret%2Fa", "400"),
        ("GET /public/%2Fsecret", "400"),
        ("GET /public/..%2Funrouted", "400"),
        ("GET /files/a%2Fb", "file"),
        ("GET /public/A//b;c=d/", "public"),
    ];
    for (request, expected) in rows {
        assert_eq!(outcome(request), expected, "{request}");
    }
}

#[test]
fn normalising_changes_only_what_means_the_same() {
    let rows = [
        ("/a%2fb/%7Ec%20d", Some("/a%2fb/~c%20d")),
        ("/a/b/..", Some("/a/")),
        ("/../../a/./b", Some("/a/b")),
        ("/.well-known//a", Some("/.well-known//a")),
        ("/%252e%252e/a", Some("/%252e%252e/a")),
        ("/a%", None),
        ("/a%+1", None),
        ("/%%32%65", None),
    ];
    for (path, expected) in rows {
        assert_eq!(normal_path(path).as_deref(), expected, "{path}");
    }
}

proptest! {
    #![proptest_config(edge_limiter_fuzz::seeded())]

    #[test]
    fn a_normal_path_stays_as_it_is(pieces in vec(select(&["/", ".", "..", "%2e", "%2F", "%25", "2e", "a", "é", ";", "%"][..]), 0..12)) {
        let path = format!("/{}", pieces.concat());
        if let Some(normal) = normal_path(&path) {
            prop_assert_eq!(normal_path(&normal), Some(Cow::Borrowed(&*normal)));
            prop_assert!(normal.split('/').all(|segment| segment != "." && segment != ".."));
        }
    }
}
