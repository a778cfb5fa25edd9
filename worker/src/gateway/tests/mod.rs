//! The gateway, between a real HTTP client and a scripted provider on loopback.

mod errors;
mod headers;
mod shapes;

use std::{collections::VecDeque, pin::pin, sync::Mutex};

use baton_proto::{Amount, Spend, Usage};
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::*;

const KEY: &str = "sk-made-up-for-tests";
const MESSAGES: &str = "/v1/messages?beta=true";
const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";

struct Rig {
    gateway: Arc<Gateway<'static>>,
    answers: Arc<Mutex<VecDeque<Response<Body>>>>,
    /// What reached the provider.
    seen: Arc<Mutex<Vec<Request<Bytes>>>>,
    asked: Arc<Mutex<Vec<Spend>>>,
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
}

async fn rig_with(keys: &[&str], allowance: Amount, extensions: Vec<Result<Amount, Failure>>) -> Rig {
    let variables: Vec<_> = keys.iter().map(|name| (*name, KEY)).collect();
    rig_of(GatewaySettings::default(), &variables, allowance, extensions).await
}

async fn rig_set(settings: GatewaySettings, variables: &[(&str, &str)]) -> Rig {
    let keys = [("ANTHROPIC_API_KEY", KEY), ("OPENAI_API_KEY", KEY)];
    rig_of(settings, &[variables, &keys].concat(), Amount::default(), Vec::new()).await
}

async fn rig_of(
    mut settings: GatewaySettings,
    variables: &[(&str, &str)],
    allowance: Amount,
    extensions: Vec<Result<Amount, Failure>>,
) -> Rig {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    settings.read_environment(|name| match name {
        "ANTHROPIC_BASE_URL" => Some(format!("{url}/proxy/")),
        "OPENAI_BASE_URL" => Some(format!("{url}/v1")),
        _ => variables.iter().find(|(set, _)| *set == name).map(|(_, value)| format!("{value}\n")),
    });
    let asked = Arc::<Mutex<Vec<Spend>>>::default();
    let extensions = Mutex::new(VecDeque::from(extensions));
    let record = asked.clone();
    let extend = move |used| {
        record.lock().unwrap().push(used);
        std::future::ready(extensions.lock().unwrap().pop_front().unwrap()).boxed()
    };
    let upstreams = Box::leak(Upstreams::new(settings).into());
    let gateway = Gateway::new(upstreams, SpendAccount::new(allowance), Box::new(extend), AttemptLog::new()).into();
    let rig = Rig { gateway, answers: Arc::default(), seen: Arc::default(), asked, tasks: Mutex::default() };
    let answers = rig.answers.clone();
    let seen = rig.seen.clone();
    let provider = axum::Router::new().fallback(move |request: Request<Body>| async move {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        seen.lock().unwrap().push(Request::from_parts(head, body));
        answers.lock().unwrap().pop_front().unwrap()
    });
    rig.own(async { axum::serve(listener, provider).await.unwrap() });
    rig
}

async fn rig() -> Rig {
    rig_set(GatewaySettings::default(), &[]).await
}

impl Rig {
    fn own(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().unwrap().push(AbortOnDropHandle::new(tokio::spawn(task)));
    }

    fn will_answer(&self, status: u16, headers: &[(&str, &str)], body: impl Into<Body>) {
        let head = headers.iter().fold(Response::builder(), |head, (name, value)| head.header(*name, *value));
        self.answers.lock().unwrap().push_back(head.status(status).body(body.into()).unwrap());
    }

    /// Sends the events in pieces of seven bytes.
    fn will_stream(&self, events: &[Value], then_hang: bool) {
        let show = |event: &Value| event.as_str().map_or(event.to_string(), str::to_owned);
        let text: String = events.iter().map(|event| format!("event: e\r\ndata: {}\r\n\r\n", show(event))).collect();
        let pieces: Vec<_> = text.as_bytes().chunks(7).map(|piece| Ok::<_, Infallible>(piece.to_vec())).collect();
        let body = futures::stream::iter(pieces).chain(futures::stream::pending().take(then_hang.into()));
        self.will_answer(200, &[("content-type", "text/event-stream; charset=utf-8")], Body::from_stream(body));
    }

    async fn send(&self, method: Method, path: &str, key: &str, body: String) -> Response<Incoming> {
        let (near, far) = tokio::io::duplex(1 << 16);
        let gateway = self.gateway.clone();
        let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
        let turns = super::TurnLimit::new(None);
        self.own(async move { drop(tokio::join!(gateway.serve(far, &turns), driver)) });
        let head = Request::builder().method(method).uri(path).header("x-api-key", key).header("x-route-to", "x");
        sender.send_request(head.body(Body::from(body)).unwrap()).await.unwrap()
    }

    async fn open(&self, path: &str, body: impl ToString) -> Response<Incoming> {
        self.send(Method::POST, path, self.gateway.placeholder(), body.to_string()).await
    }

    /// The status, then the headers and the body as text.
    async fn post(&self, path: &str, body: impl ToString) -> (u16, String) {
        let (head, body) = self.open(path, body).await.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        (head.status.as_u16(), format!("{:?} {}", head.headers, String::from_utf8_lossy(&body)))
    }

    fn forwarded(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    fn tokens(&self) -> [u64; 4] {
        let usage = self.gateway.account.usage();
        [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens]
    }

    fn halt(&self) -> GatewayStop {
        self.gateway.account.halt().cloned().unwrap()
    }
}

fn sonnet() -> Value {
    json!({"model": "claude-sonnet-4-5", "max_tokens": 9000, "stream": true})
}

fn message_start() -> Value {
    let usage = json!({"input_tokens": 100, "output_tokens": 1, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 40});
    json!({"type": "message_start", "message": {"usage": usage}})
}

fn used(input: u64, output: u64) -> String {
    json!({"usage": {"input_tokens": input, "output_tokens": output}}).to_string()
}

#[tokio::test]
async fn an_anthropic_stream_gets_the_real_key_and_is_metered() {
    let rig = rig().await;
    let delta = json!({"type": "message_delta", "usage": {"output_tokens": 20}});
    rig.will_stream(&[message_start(), delta, json!({"type": "message_stop"})], false);
    assert!(rig.post(MESSAGES, sonnet()).await.1.contains("message_stop"));
    let expected = Usage {
        requests: 1,
        input_tokens: 100,
        output_tokens: 20,
        cache_read_tokens: 1000,
        cache_write_tokens: 40,
        micro_usd: 300 + 300 + 300 + 150,
        unpriced_requests: 0,
    };
    assert_eq!(rig.gateway.account.usage(), expected);
    let seen = rig.seen.lock().unwrap();
    assert_eq!(seen[0].uri(), "/proxy/v1/messages?beta=true");
    assert_eq!(seen[0].headers()["x-api-key"], KEY);
    assert!(!seen[0].headers().contains_key("x-route-to"));
}

#[tokio::test]
async fn an_oauth_token_goes_as_a_bearer_with_its_beta_and_counting_is_free() {
    let rig = rig_with(&["CLAUDE_CODE_OAUTH_TOKEN"], Amount::default(), Vec::new()).await;
    rig.will_answer(200, &[], r#"{"input_tokens": 5}"#);
    assert_eq!(rig.post("/v1/messages/count_tokens", sonnet()).await.0, 200);
    let headers = rig.seen.lock().unwrap()[0].headers().clone();
    assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(headers["anthropic-beta"], "oauth-2025-04-20");
    assert!(!headers.contains_key("x-api-key"));
    assert_eq!(rig.gateway.account.usage(), Usage::default());
}

#[tokio::test]
async fn cached_openai_tokens_count_once_and_a_chat_stream_must_report_usage() {
    let rig = rig().await;
    let usage = json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 70}, "output_tokens": 5});
    rig.will_stream(&[json!({"type": "response.completed", "response": {"usage": usage}})], false);
    rig.post(RESPONSES, json!({"model": "gpt-5"})).await;
    assert_eq!(rig.tokens(), [30, 5, 70, 0]);

    let usage = json!({"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens": 2});
    rig.will_stream(&[json!({"usage": null}), json!({"usage": usage}), json!("[DONE]")], false);
    rig.post(CHAT, json!({"model": "local", "stream": true, "stream_options": {"include_usage": false}})).await;
    assert_eq!((rig.tokens(), rig.gateway.account.usage().unpriced_requests), ([36, 7, 74, 0], 1));
    let sent: Value = serde_json::from_slice(rig.seen.lock().unwrap()[1].body()).unwrap();
    assert_eq!(sent, json!({"model": "local", "stream": true, "stream_options": {"include_usage": true}}));
}

#[tokio::test]
async fn a_stream_arrives_before_it_ends_and_is_charged_when_it_is_cut() {
    let rig = rig().await;
    let delta = json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "x".repeat(200)}});
    rig.will_stream(&[message_start(), delta, json!({"type": "ping"})], true);
    let mut body = rig.open(MESSAGES, sonnet()).await.into_body();
    let mut text = String::new();
    while !text.contains("ping") {
        text += str::from_utf8(body.frame().await.unwrap().unwrap().data_ref().unwrap()).unwrap();
    }
    let connection = rig.tasks.lock().unwrap().pop().unwrap();
    connection.abort();
    assert!(connection.await.is_err());
    assert_eq!(rig.tokens(), [100, 100 + 4096, 1000, 40]);
}

#[tokio::test]
async fn only_so_many_requests_are_in_flight_and_an_unstreamed_one_that_is_cut_costs_its_maximum() {
    let rig = rig().await;
    let mut open = Vec::new();
    let request = json!({"model": "m", "max_tokens": 9000});
    for _ in 0..=MOST_IN_FLIGHT {
        rig.will_stream(&[json!({"type": "content_block_start"})], true);
    }
    for _ in 0..MOST_IN_FLIGHT {
        open.push(rig.open(MESSAGES, &request).await);
    }
    let mut one_more = pin!(rig.open(MESSAGES, &request));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut one_more).await.is_err());
    assert_eq!(rig.forwarded(), MOST_IN_FLIGHT);
    drop(rig.tasks.lock().unwrap().remove(1));
    assert_eq!((one_more.await.status(), rig.tokens()[1]), (StatusCode::OK, 9000));
}

#[tokio::test]
async fn a_request_past_the_limit_is_refused() {
    let rig = rig().await;
    assert_eq!(rig.open(MESSAGES, " ".repeat(LARGEST_REQUEST + 1)).await.status(), 413);
}

#[tokio::test]
async fn a_response_with_no_usage_or_zeroes_is_never_free() {
    for answer in ["{}".to_owned(), "not JSON".to_owned(), used(0, 0)] {
        let rig = rig().await;
        rig.will_answer(200, &[], answer.clone());
        rig.post(MESSAGES, sonnet()).await;
        let half = |text: String| text.len().div_ceil(2) as u64;
        assert_eq!(rig.tokens(), [half(sonnet().to_string()), half(answer), 0, 0]);
    }
}

#[tokio::test]
async fn other_routes_other_keys_and_unmetered_modes_never_reach_the_provider() {
    let rig = rig().await;
    for path in ["/v1/files", "/v1/messages/batches", "/v1/messages/../files", "/v1/responses/x"] {
        assert_eq!(rig.post(path, sonnet()).await.0, 404, "{path}");
    }
    assert_eq!(rig.send(Method::GET, MESSAGES, rig.gateway.placeholder(), String::new()).await.status(), 404);
    assert_eq!(rig.send(Method::POST, MESSAGES, "other", sonnet().to_string()).await.status(), 403);
    for (body, named) in [
        (r#"{"model": "m", "background": true}"#, "`background` may only be false"),
        (r#"{"model": "cheap", "model": "dear"}"#, "duplicate field"),
        ("{}", "model"),
    ] {
        let (status, text) = rig.post(RESPONSES, body).await;
        assert!(status == 400 && text.contains(named), "{text}");
    }
    assert_eq!(rig.forwarded(), 0);
}

#[tokio::test]
async fn the_key_is_never_echoed_or_taken_through_a_redirect() {
    let rig = rig().await;
    rig.will_answer(500, &[("request-id", KEY), ("x-debug", KEY)], format!("bad header {KEY}!"));
    let (status, text) = rig.post(MESSAGES, sonnet()).await;
    assert!(status == 500 && text.contains("bad header ***!") && !text.contains(KEY), "{text}");
    rig.will_answer(307, &[("location", "/elsewhere")], "");
    let (status, text) = rig.post(MESSAGES, sonnet()).await;
    assert!(status == 400 && text.contains("redirect") && !text.contains("elsewhere"), "{text}");
    assert_eq!((rig.forwarded(), rig.tokens()), (2, [0; 4]));
}

#[tokio::test]
async fn a_refused_or_missing_key_halts_and_is_named() {
    for (status, body) in [(401, "wrong key sk-made***ests"), (429, r#"{"error": {"code": "insufficient_quota"}}"#)] {
        let rig = rig().await;
        rig.will_answer(status, &[], body);
        assert!(!rig.post(CHAT, sonnet()).await.1.contains("sk-made"));
        let failure = rig.halt().failure;
        assert!(failure.code == Code::ModelAuth && failure.message.contains("OPENAI_API_KEY"), "{failure}");
        assert_eq!((rig.post(CHAT, sonnet()).await.0, rig.forwarded()), (400, 1));
    }
    let rig = rig_with(&["OPENAI_API_KEY"], Amount::default(), Vec::new()).await;
    rig.post(MESSAGES, sonnet()).await;
    assert!(rig.halt().failure.message.contains("set ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN"));
}

#[tokio::test]
async fn a_used_up_allowance_is_extended_until_the_coordinator_refuses() {
    let tokens = |most| Amount { tokens: Some(most), micro_usd: None };
    let extensions = vec![Ok(tokens(150)), Err(Failure::new(Code::Budget, "no more"))];
    let rig = rig_with(&["ANTHROPIC_API_KEY"], tokens(100), extensions).await;
    for status in [200, 200, 400, 400] {
        rig.will_answer(200, &[], used(90, 10));
        assert_eq!(rig.post(MESSAGES, sonnet()).await.0, status);
    }
    assert_eq!(rig.asked.lock().unwrap().iter().map(|used| used.tokens).collect::<Vec<_>>(), [100, 200]);
    assert_eq!((rig.halt().failure.code, rig.forwarded()), (Code::Budget, 2));
}

#[tokio::test]
async fn a_usd_budget_refuses_what_has_no_price() {
    for body in [json!({"model": "local"}), json!({"model": "gpt-5", "service_tier": "priority"})] {
        let rig = rig_with(&["OPENAI_API_KEY"], Amount { tokens: None, micro_usd: Some(9) }, Vec::new()).await;
        assert!(rig.post(CHAT, body).await.1.contains("has no price"));
        assert_eq!((rig.halt().failure.code, rig.forwarded()), (Code::Budget, 0));
    }
}

#[tokio::test]
async fn thinking_that_only_the_total_counts_is_output() {
    let rig = rig().await;
    let usage = json!({"prompt_tokens": 20, "completion_tokens": 198, "total_tokens": 623});
    rig.will_answer(200, &[], json!({"usage": usage}).to_string());
    rig.post(CHAT, json!({"model": "gemini"})).await;
    assert_eq!(rig.tokens(), [20, 603, 0, 0]);
}
