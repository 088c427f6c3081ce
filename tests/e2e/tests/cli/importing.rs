//! What `import gateway-api` says, and what it refuses to serve.

use edge_limiter_e2e::{Result, json};
use edge_limiter_testbed::instance::Setup;
use serde_json::Value;

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let version = "gateway.networking.k8s.io/v1";
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

#[test]
fn no_route_is_served_without_the_check_that_protected_it() -> Result<()> {
    let route = |name: &str| {
        let rule = json!({"matches": [{"path": {"value": format!("/{name}")}}],
                          "backendRefs": [{"name": name, "port": 80}]});
        object("HTTPRoute", name, json!({"parentRefs": [{"name": "edge"}], "rules": [rule]}))
    };
    let policy = |kind, target, name| {
        object(kind, "p", json!({"targetRefs": [{"kind": target, "name": name}]}))
    };
    let gateway = |name, tls| {
        let listener = json!({"name": "web", "protocol": "HTTP", "port": 80});
        object("Gateway", name, json!({"listeners": [listener], "tls": tls}))
    };
    let older = json!({"targetRef": {"kind": "HTTPRoute", "name": "b"}});
    for (more, served) in [
        (policy("RateLimitPolicy", "HTTPRoute", "a"), [true, true]),
        (policy("SecurityPolicy", "HTTPRoute", "a"), [false, true]),
        (object("AuthPolicy", "p", older), [true, false]),
        (policy("AuthorizationPolicy", "Gateway", "edge"), [false, false]),
        (policy("AuthorizationPolicy", "Gateway", "other"), [true, true]),
        (gateway("edge", json!({})), [true, true]),
        (gateway("edge", json!({"frontend": {}})), [false, false]),
    ] {
        let list = json!({"items": [route("a"), route("b"), more]});
        let setup = Setup::new("")?.file("list.json", list.to_string())?;
        let config = setup.run("import gateway-api list.json")?;
        let found = ["a", "b"].map(|name| config.contains(&format!("upstream: {name}\n")));
        assert_eq!(found, served, "{config}");
    }
    Ok(())
}

#[test]
fn the_causes_of_an_empty_import_are_readable() -> Result<()> {
    let setup = Setup::new("")?.file("a.json", object("TCPRoute", "a", json!({})).to_string())?;
    crate::check_complaints(&setup, &[("import gateway-api a.json", "to import; a.json: TCPRoute")])
}
