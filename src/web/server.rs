//! HTTP: what is accepted, how much of it, and the headers of every answer.

use std::convert::Infallible;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use redoferry_common::Error;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::visitor::Visitor;

const CONNECTIONS_MAX: usize = 32;
const REQUEST_BYTES_MAX: usize = 32 * 1024;
/// For the one request of a connection together with its answer.
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(10);
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(200);
const WARN_EVERY: Duration = Duration::from_secs(60);
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
                              img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) type Answer = Response<String>;

pub(super) fn ok(content_type: &'static str, body: impl Into<String>) -> Answer {
    let mut answer = Response::new(body.into());
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    answer.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    answer
}

pub(super) fn plain(status: StatusCode, line: impl std::fmt::Display) -> Answer {
    let mut answer = ok("text/plain; charset=utf-8", format!("{line}\n"));
    *answer.status_mut() = status;
    answer
}

/// Answers each GET by its path, until the future is dropped.
pub(super) async fn serve(
    listener: TcpListener,
    answer: impl Fn(&str, &dyn Fn() -> Visitor) -> Answer + Send + Sync + 'static,
) -> std::io::Result<Infallible> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let (answer, permits) = (Arc::new(answer), Arc::new(Semaphore::new(CONNECTIONS_MAX)));
    let mut warned_at = None::<Instant>;
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            // The usual cause is a lack of file descriptors, which does not last.
            tokio::time::sleep(ACCEPT_AGAIN_AFTER).await;
            continue;
        };
        let Ok(permit) = permits.clone().try_acquire_owned() else {
            if warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
                warned_at = Some(Instant::now());
                let message = format!("refused a connection from {from}: {CONNECTIONS_MAX} web connections are open");
                let fix = "ask less often, or look for what holds connections to `web.listen`";
                tracing::warn!("{}", Error::transient(message).fix(fix));
            }
            continue;
        };
        let answer = answer.clone();
        tokio::spawn(async move {
            let _held = permit;
            // A client that is slow or goes away concerns nobody else.
            let _ = tokio::time::timeout(CONNECTION_TIME_MAX, serve_one(stream, &*answer)).await;
        });
    }
}

async fn serve_one(stream: TcpStream, answer: &impl Fn(&str, &dyn Fn() -> Visitor) -> Answer) -> hyper::Result<()> {
    let is_loopback = stream.local_addr().map_or(true, |address| address.ip().to_canonical().is_loopback());
    let ends = stream.peer_addr().ok().zip(stream.local_addr().ok());
    let visitor = || ends.map_or(Visitor::Other, |(peer, own)| Visitor::at(peer, own));
    let service = service_fn(|request| {
        let answer = refusal(&request, is_loopback).unwrap_or_else(|| answer(request.uri().path(), &visitor));
        std::future::ready(Ok::<_, Infallible>(answer))
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(REQUEST_BYTES_MAX);
    http.serve_connection(TokioIo::new(stream), service).await
}

fn refusal<Body>(request: &Request<Body>, is_loopback: bool) -> Option<Answer> {
    let host = request.headers().get(header::HOST);
    if is_loopback && !host.is_none_or(is_localhost_or_address) {
        return Some(plain(StatusCode::FORBIDDEN, "unknown host name: ask for localhost or 127.0.0.1"));
    }
    (![Method::GET, Method::HEAD].contains(request.method()))
        .then(|| plain(StatusCode::METHOD_NOT_ALLOWED, "this server changes nothing: use GET"))
}

/// Guards against DNS rebinding, by which a web site points its own name at loopback and then reads the page. Any port
/// is allowed, for tunnels.
fn is_localhost_or_address(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
