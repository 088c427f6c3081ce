//! Gateway API manifests, imported and then served.

use edge_limiter_e2e::{Result, json};
use edge_limiter_testbed::{
    http::{Api, Authority},
    instance::{Instance, Setup},
};

const STORE: &str = include_str!("manifests/store.yaml");
const EDGE: &str = include_str!("manifests/edge.yaml");

/// Each note, as one line.
fn notes(setup: &Setup, arguments: &str) -> Result<Vec<String>> {
    let imported = setup.json(&format!("import gateway-api {arguments}"))?;
    let notes = imported["notes"].as_array().into_iter().flatten();
    Ok(notes.map(|note| format!("{} {}", note["place"], note["message"])).collect())
}

/// Serves what `arguments` import, on free ports, with an API for each of two Services.
fn serve(setup: Setup, arguments: &str) -> Result<(Instance, [Api; 2])> {
    let apis = [Api::start()?, Api::start()?];
    let backends = format!("--backend old={} --backend new={}", apis[0].url(), apis[1].url());
    let mut config = setup.run(&format!("import gateway-api {arguments} {backends}"))?;
    for address in ["127.0.0.1:8080", "0.0.0.0:80", "0.0.0.0:443"] {
        config = config.replace(&format!("\"{address}\""), "\"127.0.0.1:0\"");
    }
    setup.configure(&config)?;
    Ok((setup.start()?, apis))
}

#[test]
fn requests_go_where_the_manifests_say() -> Result<()> {
    let (instance, apis) = serve(Setup::new("")?.file("store.yaml", STORE)?, "store.yaml")?;
    for (request, header, expected) in [
        ("GET /", "a: b", "old"),
        ("GET /cart", "a: b", "new"),
        ("GET /cart/7", "a: b", "new"),
        ("GET /carts", "a: b", "old"),
        ("GET /cart/help", "a: b", "old"),
        ("GET /cart/help/me", "a: b", "new"),
        ("GET /", "x-beta: on", "new"),
        ("GET /?beta=1", "a: b", "new"),
        ("GET /?beta=2", "a: b", "old"),
        ("GET /feed", "a: b", "new"),
        ("HEAD /feed", "a: b", "old"),
        ("GET /files/*:x", "a: b", "new"),
        ("GET /files/a", "a: b", "old"),
        ("GET /tied", "a: b", "new"),
        ("GET /cart", "host: a.b.example.org", "old"),
        ("POST /pay.Bank/Send", "host: grpc.example.com", "new"),
        ("POST /pay.Bank/Ping", "host: grpc.example.com", "new"),
        ("POST /pay.Other/Ping", "host: grpc.example.com", "old"),
        ("GET /guarded", "a: b", "500"),
        ("GET /empty", "a: b", "500"),
        ("GET /foreign", "a: b", "500"),
        ("GET /granted", "a: b", "new"),
        ("GET /moved/a", "a: b", "302"),
    ] {
        let ((method, target), (name, value)) =
            request.split_once(' ').zip(header.split_once(": ")).expect("both have two parts");
        let before = apis.each_ref().map(Api::requests);
        let reply = instance.client().call(method, target).header(name, value).send()?;
        let served = [0, 1].into_iter().find(|&index| apis[index].requests() > before[index]);
        let outcome = served.map_or(reply.status.to_string(), |it| ["old", "new"][it].to_owned());
        assert_eq!(outcome, expected, "{request} with {header}");
    }

    let client = instance.client().header("host", "shop.example.com");
    let moved = client.get("/moved/a?b")?;
    assert_eq!(moved.header("location"), Some("https://example.net/here/a?b"));
    let reply = client.header("x-debug", "1").header("origin", "https://a.example").get("/v1/a")?;
    assert_eq!(reply.header("x-note"), Some("yes\" #: {a}"));
    assert_eq!(reply.header("access-control-allow-origin"), Some("https://a.example"));
    let echo = reply.echo()?;
    assert_eq!((&*echo.target, echo.host.as_deref()), ("/a", Some("inner.example")));
    assert_eq!((echo.header("x-debug"), echo.header("x-via")), (None, Some("edge".into())));
    assert_eq!(client.get("/slow?hold=head")?.status, 504);
    Ok(())
}

#[test]
fn whatever_is_not_carried_over_is_named() -> Result<()> {
    let setup = Setup::new("")?.file("store.yaml", STORE)?;
    let found = notes(&setup, "store.yaml")?;
    let expected = [
        ("listeners", "no Gateway"),
        ("store.yaml: Gateway default/mesh", "networking.istio.io"),
        ("shop/odd: metadata.annotations.example.com/waf", "not carried over"),
        ("shop/odd: spec.rules.0.filters.0", "ExtensionRef"),
        ("shop/odd: spec.rules.0 ", "answers 500"),
        ("shop/odd: spec.rules.1 ", "no backend"),
        ("shop/odd: spec.rules.2 ", "ReferenceGrant"),
        ("shop/odd: spec.rules.4.matches.0", "RegularExpression"),
        ("shop/odd: spec.rules.4.matches.1", "`cookies`"),
        ("shop/odd: spec.rules.4.filters.0", "mirrored"),
        ("shop/odd: spec.rules.4.sessionPersistence", "not carried over"),
        ("shop/odd: spec.rules.4.retry.backoff", "not carried over"),
        ("shop/store: spec.rules.0.matches.1", "`early-0` takes all"),
    ];
    for (place, message) in expected {
        let is_it = |note: &String| note.contains(place) && note.contains(message);
        assert!(found.iter().any(is_it), "{place}: {found:#?}");
    }
    assert_eq!(found.len(), expected.len(), "{found:#?}");

    let printed = setup.attempt(["import", "gateway-api", "store.yaml"])?;
    assert_eq!(printed.stderr.matches("warning: ").count(), expected.len());
    assert_eq!(printed.stdout.matches("\n# - ").count(), expected.len());
    assert!(printed.stdout.contains("http://old.shop.svc.cluster.local:80"));
    assert!(printed.stdout.contains("upstream: {new_2: 1, old: 9}"), "{}", printed.stdout);

    setup.write("store.yaml", format!("\u{feff}{}---\r\n", STORE.replace('\n', "\r\n")))?;
    assert_eq!(setup.run("import gateway-api store.yaml")?, printed.stdout);
    Ok(())
}

#[test]
fn a_route_is_served_only_where_its_gateway_takes_it() -> Result<()> {
    let (setup, authority) = (Setup::new("")?.file("edge.yaml", EDGE)?, Authority::new()?);
    assert!(setup.complaint("import gateway-api edge.yaml")?.contains("[infra/edge, infra/inner]"));
    let all = notes(&setup, "edge.yaml --gateway edge")?.join("\n");
    for note in [
        "infra/admin\" \"left out for http",
        "infra/private\" \"left out: no listener",
        "spec.listeners.3\" \"left out: only HTTP",
        "secrets/infra/site/",
    ] {
        assert!(all.contains(note), "{note}: {all}");
    }

    let site = authority.server(&["shop.example.com", "shop.example.net"])?;
    std::fs::create_dir_all(setup.path("secrets/infra/site"))?;
    setup.write("secrets/infra/site/tls.crt", &site.certificate)?;
    setup.write("secrets/infra/site/tls.key", &site.key)?;
    let (instance, _apis) =
        serve(setup, "edge.yaml --gateway infra/edge --listener web --listener secure")?;
    let plain = instance.client().header("host", "shop.example.com");
    let secure = |name| {
        let client = edge_limiter_testbed::http::Client::new(instance.listeners()[1]);
        anyhow::Ok(client.tls(authority.client_config(None)?, name))
    };
    assert_eq!(plain.get("/a")?.header("location"), Some("https://shop.example.com/a"));
    assert_eq!(secure("shop.example.com")?.get("/a")?.status, 200);
    assert_eq!(secure("shop.example.net")?.get("/a")?.status, 404);
    for hidden in ["/admin", "/private", "/stranger"] {
        assert_eq!(plain.get(hidden)?.status, 301, "{hidden}");
    }
    Ok(())
}

#[test]
fn a_wrong_manifest_names_its_file_and_line() -> Result<()> {
    let route = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute",
                       "metadata": {"name": "a"}, "spec": {}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [route]});
    let setup = Setup::new("")?.file("list.json", list.to_string())?;
    assert!(setup.run("import gateway-api list.json")?.contains("status: 500"));
    assert!(
        setup.complaint("import gateway-api list.json --backend a=http://b")?.contains("no route")
    );
    for (text, complaint) in [
        ("# nothing\n".to_owned(), "no HTTPRoute"),
        ("a: [\n".to_owned(), "m.yaml:"),
        ("\n\nroutes: {}".to_owned(), "m.yaml:3: this is no Kubernetes object"),
        (route.to_string().replace("{}", r#"{"rules": 7}"#), "m.yaml:1: the spec of HTTPRoute a"),
        ("[".repeat(100_000), "m.yaml:1"),
    ] {
        setup.write("m.yaml", text)?;
        let printed = setup.complaint("import gateway-api m.yaml")?;
        assert!(printed.contains(complaint), "{printed}");
    }
    Ok(())
}

#[test]
fn a_guarded_pattern_does_not_fall_to_the_catch_all() -> Result<()> {
    let route = "
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: site}
spec:
  rules:
    - backendRefs: [{name: old, port: 80}, {name: new, port: 80}]
    - matches: [{path: {type: RegularExpression, value: '/admin/.*'}}]
      filters: [{type: ExtensionRef, extensionRef: {group: a, kind: Auth, name: staff}}]
      backendRefs: [{name: new, port: 80}]";
    let (instance, _apis) = serve(Setup::new("")?.file("site.yaml", route)?, "site.yaml")?;
    for (path, status) in [("/admin/users", 500), ("/shop", 200)] {
        assert_eq!(instance.client().get(path)?.status, status, "{path}");
    }
    Ok(())
}
