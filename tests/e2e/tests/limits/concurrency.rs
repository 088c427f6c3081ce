//! Limits on requests in flight.

use edge_limiter_e2e::{Gateway, Result, Store, in_both_stores};
use edge_limiter_testbed::eventually;

in_both_stores!(a_slot_is_held_until_the_body_ends, a_slot_comes_back_however_a_request_ends);

const ONE_SLOT: &str = "
    auth: $JWT
    upstreams: {api: {endpoints: $API, breaker: off}}
    limits: {slots: {per: org, concurrency: 1}}";

fn a_slot_is_held_until_the_body_ends(store: Store) -> Result<()> {
    let gateway = Gateway::on(store, ONE_SLOT)?;
    let (ada, bob) = (gateway.user("ada", "acme"), gateway.user("bob", "acme"));
    let mut download = ada.call("GET", "/?part=a&part=b&hold=body").start()?;
    download.part()?;
    let refusal = bob.get("/")?;
    assert_eq!((refusal.status, &*refusal.error("code")), (429, "concurrency_limit_exceeded"));
    assert!(refusal.number("retry-after")? >= 1);
    assert_eq!(gateway.user("eve", "globex").get("/")?.status, 200);

    gateway.api.release();
    download.finish()?;
    // A caller that makes one request at a time is never refused.
    for _ in 0..30 {
        assert_eq!(bob.get("/")?.status, 200);
    }
    assert_eq!(bob.statuses("/", 30)?, [200; 30]);
    Ok(())
}

fn a_slot_comes_back_however_a_request_ends(store: Store) -> Result<()> {
    let mut gateway = Gateway::on(store, ONE_SLOT)?;
    let ada = gateway.user("ada", "acme");
    let comes_back = |why: &str| eventually(why, || Ok(ada.get("/")?.status != 429));
    for client in [ada.clone(), ada.http2()] {
        for target in ["/?hold=head", "/?hold=body"] {
            let impatient = client.call("GET", target).start()?;
            eventually("the API to get it", || Ok(gateway.api.held() == 1))?;
            drop(impatient);
            comes_back(&format!("the slot, after a hang-up on {target}"))?;
            gateway.api.release();
            gateway.api.wait_until_holding(0)?;
        }
    }
    for target in ["/?drop=head", "/?drop=body"] {
        let _broken = ada.get(target);
        comes_back(&format!("the slot, after {target}"))?;
    }
    gateway.api.stop();
    assert_eq!(ada.statuses("/", 3)?.iter().filter(|&&status| status == 429).count(), 0);
    Ok(())
}
