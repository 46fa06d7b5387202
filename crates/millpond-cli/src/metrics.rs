//! `why --metrics`.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use millpond_record::{Moment, Recording};
use millpond_report::explain::{History, Verdict};
use tiny_http::{Header, Response, Server};

use crate::cli::say;
use crate::rank;

const VERDICT_PERIOD: Duration = Duration::from_secs(1);
/// Verdicts get one part in this many of a core.
const SHARE: u32 = 100;

type State = (Moment, Arc<Verdict>);

pub struct Metrics {
    latest: Arc<Mutex<Option<State>>>,
    /// With the time when it is to be renewed.
    verdict: Option<(Arc<Verdict>, Instant)>,
}

/// Without a host, only this machine can connect. Ranks that share a machine take successive ports.
pub fn listen(address: &str) -> Result<TcpListener, String> {
    let address = address.trim();
    let wanted = match address.trim_start_matches(':').parse::<u16>() {
        Ok(port) => ("127.0.0.1", port).to_socket_addrs(),
        Err(_) => address.to_socket_addrs(),
    };
    let shifted = |mut own: SocketAddr| {
        if own.port() > 0 {
            own.set_port(own.port().saturating_add(rank::on_this_machine()));
        }
        own
    };
    let bound = wanted.and_then(|all| TcpListener::bind(&*Vec::from_iter(all.map(shifted))));
    let hint = "Give a free port, such as 9464, or a host and a port, such as 0.0.0.0:9464.";
    bound.map_err(|error| format!("cannot serve metrics on {address:?}: {error}. {hint}"))
}

impl Metrics {
    /// It starts threads.
    pub fn serve(listener: TcpListener) -> Self {
        let metrics = Self { latest: Arc::default(), verdict: None };
        let latest = metrics.latest.clone();
        let respond = move |request: tiny_http::Request| {
            let latest = latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let response = match (request.url().split('?').next(), latest) {
                (Some("/metrics"), Some((moment, verdict))) => {
                    let kind = Header::from_bytes("Content-Type", millpond_report::METRICS_TYPE);
                    Response::from_string(millpond_report::metrics(&moment, &verdict))
                        .with_header(kind.expect("it is ASCII"))
                }
                (Some("/metrics"), None) => {
                    Response::from_string("starting\n").with_status_code(503)
                }
                _ => Response::from_string("see /metrics\n").with_status_code(404),
            };
            let _ = request.respond(response);
        };
        match Server::from_listener(listener, None) {
            Ok(server) => {
                say(format_args!("metrics are at http://{}/metrics", server.server_addr()));
                std::thread::spawn(move || server.incoming_requests().for_each(respond));
            }
            Err(error) => say(format_args!("cannot serve metrics: {error}. The program goes on.")),
        }
        metrics
    }

    pub fn update(&mut self, recording: &Recording) {
        let (Some(moment), now) = (recording.moments.last(), Instant::now()) else { return };
        self.verdict.take_if(|(_, due)| now >= *due);
        let (verdict, _) = self.verdict.get_or_insert_with(|| {
            let verdict = Verdict::of(&History::new(recording), false);
            (verdict.into(), now + VERDICT_PERIOD.max(now.elapsed() * SHARE))
        });
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) =
            Some((moment.clone(), verdict.clone()));
    }
}
