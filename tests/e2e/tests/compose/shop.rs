//! The service of `shop.proto`, on tonic.

use std::{
    future::{pending, poll_fn},
    pin::{Pin, pin},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use edge_limiter_testbed::http::{Body, Server, Site, whole};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Channel};
use hyper::body::{Body as _, Incoming};
use prost::Message;
use prost_types::{Any, Duration, FieldMask, Timestamp};
use tonic::{
    Request, Response, Status,
    server::{Grpc, ServerStreamingService, UnaryService},
};
use tonic_prost::ProstCodec;

pub(crate) const PROTO: &str = include_str!("shop.proto");

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Item {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(uint64, tag = "2")]
    pub(crate) unit_price: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Order {
    #[prost(int64, tag = "1")]
    pub(crate) id: i64,
    #[prost(string, tag = "2")]
    pub(crate) note: String,
    #[prost(int32, tag = "3")]
    pub(crate) state: i32,
    #[prost(message, optional, tag = "4")]
    pub(crate) item: Option<Item>,
    #[prost(string, repeated, tag = "5")]
    pub(crate) tags: Vec<String>,
    #[prost(message, optional, tag = "6")]
    pub(crate) placed_at: Option<Timestamp>,
    #[prost(message, optional, tag = "7")]
    pub(crate) valid_for: Option<Duration>,
    #[prost(message, optional, tag = "8")]
    pub(crate) mask: Option<FieldMask>,
    #[prost(message, optional, tag = "9")]
    pub(crate) gift: Option<bool>,
}

/// What the gateway reads of a `google.rpc.Status`.
#[derive(Clone, PartialEq, Message)]
struct Details {
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

pub(crate) struct Shop {
    pub(crate) server: Server,
    calls: Calls,
}

type Calls = Arc<Mutex<Vec<(http::HeaderMap, Order)>>>;
type Later<T> = Pin<Box<dyn Future<Output = Result<Response<T>, Status>> + Send>>;

struct Handler {
    calls: Calls,
    fails: bool,
}

impl Shop {
    pub(crate) fn start() -> Result<Self> {
        let calls = Calls::default();
        let seen = calls.clone();
        let server = Server::start(Site::default(), move |request| serve(request, seen.clone()))?;
        Ok(Self { server, calls })
    }

    /// Each call's metadata and request.
    pub(crate) fn calls(&self) -> Vec<(http::HeaderMap, Order)> {
        self.calls.lock().expect("no panic").clone()
    }
}

async fn serve(request: http::Request<Incoming>, calls: Calls) -> Result<http::Response<Body>> {
    let mut grpc = Grpc::new(ProstCodec::<Order, Order>::default());
    let handler = Handler { calls, fails: request.uri().path() == "/shop.v1.Shop/Fail" };
    let (head, body) = match request.uri().path().strip_prefix("/shop.v1.Shop/") {
        Some("Watch") => grpc.server_streaming(handler, request).await,
        Some(_) => grpc.unary(handler, request).await,
        None => Status::unimplemented("no such service").into_http(),
    }
    .into_parts();
    if body.is_end_stream() {
        return Ok(http::Response::from_parts(head, whole("")));
    }
    // The testbed's bodies are `Sync`, and tonic's is not.
    let (mut sender, relayed) = Channel::new(1);
    tokio::spawn(async move {
        let mut body = pin!(body);
        while let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await {
            sender.send(frame?).await?;
        }
        anyhow::Ok(())
    });
    Ok(http::Response::from_parts(head, relayed.boxed()))
}

impl Handler {
    fn note(&self, request: Request<Order>) -> Order {
        let (metadata, _, order) = request.into_parts();
        self.calls.lock().expect("no panic").push((metadata.into_headers(), order.clone()));
        order
    }
}

impl UnaryService<Order> for Handler {
    type Response = Order;
    type Future = Later<Order>;

    fn call(&mut self, request: Request<Order>) -> Self::Future {
        let (order, fails) = (self.note(request), self.fails);
        Box::pin(async move {
            match (fails, order.id) {
                (false, _) => Ok(Response::new(order)),
                (true, 0) => pending().await,
                (true, code) => Err(failure(code as i32)),
            }
        })
    }
}

impl ServerStreamingService<Order> for Handler {
    type Response = Order;
    type ResponseStream = stream::BoxStream<'static, Result<Order, Status>>;
    type Future = Later<Self::ResponseStream>;

    fn call(&mut self, request: Request<Order>) -> Self::Future {
        let order = self.note(request);
        Box::pin(async move {
            let count = usize::try_from(order.id).map_err(|_| failure(3))?;
            let end = match &*order.note {
                "fail" => stream::iter([Err(failure(10))]).boxed(),
                "hang" => stream::pending().boxed(),
                _ => stream::empty().boxed(),
            };
            Ok(Response::new(stream::repeat(Ok(order)).take(count).chain(end).boxed()))
        })
    }
}

fn failure(code: i32) -> Status {
    let item = Item { name: "tea".into(), unit_price: 0 }.encode_to_vec();
    let details = ["shop.v1.Item", "other.Secret"]
        .map(|name| Any { type_url: format!("type.googleapis.com/{name}"), value: item.clone() });
    let details = Details { details: details.into() }.encode_to_vec();
    Status::with_details(code.into(), "100% \"gone\" – sorry", details.into())
}
