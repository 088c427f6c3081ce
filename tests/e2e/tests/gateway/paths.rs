//! The path that was matched is the path that is forwarded.

use edge_limiter_e2e::{Gateway, Result};

use crate::status_of;

/// One server behind both routes, so a spelling that slips past `admin` would reach its pages.
const GUARDED: &str = "
    auth: $JWT
    routes:
      admin: {match: {path: /admin}, upstream: api}
      staff: {match: {path_prefix: /internal/staff}, upstream: api}
      public: {upstream: api, auth: none}";

#[test]
fn no_spelling_of_a_guarded_path_gets_past_its_route() -> Result<()> {
    let gateway = Gateway::start(GUARDED)?;
    let spellings = r"
        /admin /admin/ //admin /admin// /./admin /admin/. /a/../admin /../admin /admin/x/.. /admin?x
        /%61dmin /%61%64%6D%69%6e /a/%2e%2e/admin /a/.%2E/admin /%2e/admin /ADMIN /Internal/Staff
        /admin;x=1 /admin; /;/admin /a/..;/admin /a/..;x/admin /.;/admin /admin/;x
        /\admin /admin\ /a\..\admin /a%5C..%5Cadmin /%5cadmin /a/..\admin
        /%2Fadmin /admin%2F /a%2F..%2Fadmin /a/..%2fadmin /a/%2e%2e%2fadmin /admin#x
        http://api.example.com/admin http://api.example.com//admin http://api.example.com/a/../admin
        /internal/staff /internal/staff/1 /internal//staff/1 /internal/./staff /internal;x/staff/1
        /internal%2Fstaff/1 /internal\staff /internal/staff;x/1 /internal/%73taff/1
        /internal/staff%2F1 /internal/a/../staff/1 /internal/staff/1/..%2F..%2F..%2Fpublic";
    for target in spellings.split_whitespace() {
        let head = format!("GET {target} HTTP/1.1\r\nHost: api.example.com\r\nConnection: close");
        let status = status_of(&gateway.client().raw(format!("{head}\r\n\r\n"))?);
        assert!(matches!(status, 400 | 401), "{target} got {status} over HTTP/1.1");
        if target.starts_with('/') {
            let status = gateway.client().http2().get(target)?.status;
            assert!(matches!(status, 400 | 401), "{target} got {status} over HTTP/2");
        }
    }
    assert_eq!(gateway.api.requests(), 0);
    Ok(())
}

#[test]
fn a_valid_url_is_forwarded_as_it_came() -> Result<()> {
    let gateway = Gateway::start(GUARDED)?;
    for target in [
        "/",
        "/administrator",
        "/admin/guide",
        "/internal/staffing",
        "/projects/group%2Fname/files",
        "/files/a%20b/%C3%A9%3F%25",
        "/cars;colour=red/2024",
        "/a/b/",
        "/a/..b/c../.well-known/...",
        "/users/@ada/a+b,c:d=e!$&'()*~",
        "/search?q=a%2Fb+c&path=/../admin&&empty=&q=2",
        "/search?",
    ] {
        assert_eq!(gateway.client().get(target)?.echo()?.target, target);
    }
    Ok(())
}

#[test]
fn dot_segments_are_resolved_before_forwarding() -> Result<()> {
    let gateway = Gateway::start(GUARDED)?;
    let ada = gateway.user("ada", "acme");
    assert_eq!(ada.get("/a/../admin?x=/../y")?.echo()?.target, "/admin?x=/../y");
    // A server that merges slashes first would read the path that was sent as /admin.
    assert_eq!(gateway.client().get("/a//../admin")?.echo()?.target, "/a/admin");
    assert_eq!(gateway.client().get("/admin/../public")?.echo()?.target, "/public");
    Ok(())
}

#[test]
fn every_spelling_spends_the_same_limit() -> Result<()> {
    let gateway = Gateway::start(
        "
        routes:
          user: {match: {path: '/users/{name}'}, upstream: api, group: users}
          rest: {upstream: api}
        limits:
          each: {per: 'param:name', rate: 1/day, groups: [users]}
          wide: {per: ip, rate: 1000/day}",
    )?;
    assert_eq!(gateway.client().get("/users/ada")?.status, 200);
    for (target, status) in [
        ("/%75sers/ada", 429),
        ("/users/%61da", 429),
        ("/x/../users/ada", 429),
        // Some servers read these as the first route's, and some as the second's.
        ("/users/ada/", 400),
        ("//users/ada", 400),
    ] {
        assert_eq!(gateway.client().get(target)?.status, status, "{target}");
    }
    Ok(())
}
