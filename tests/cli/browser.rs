//! Drives a headless Chromium with real mouse and key events, over its debugging pipe. No socket is opened.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::support::Ran;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars --remote-debugging-pipe";

pub struct Browser {
    process: Child,
    commands: ChildStdin,
    answers: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    /// What the page has thrown or logged as an error, and each address that it has asked for.
    pub errors: Vec<Value>,
    pub requests: Vec<String>,
    _profile: tempfile::TempDir,
}

impl Browser {
    /// Starts `$CHROMIUM`, or else `chromium`.
    pub fn start() -> Browser {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        // Chromium reads commands from descriptor 3, and answers on 4.
        command.args(["-c", r#"exec nice "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]);
        command.args(FLAGS.split_whitespace()).arg(format!("--user-data-dir={}", profile.path().display()));
        // SAFETY: `geteuid` has no preconditions.
        command.args((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (commands, answers) = (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()));
        let (errors, requests) = Default::default();
        let mut browser = Browser {
            process,
            commands,
            answers,
            session: Value::Null,
            last_id: 0,
            errors,
            requests,
            _profile: profile,
        };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].clone();
        browser.session =
            browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }))["sessionId"].clone();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": 1440, "height": 900, "deviceScaleFactor": 1, "mobile": false }),
        );
        browser
    }

    fn send(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        let mut message = json!({ "id": self.last_id, "method": method, "params": params });
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        self.commands
            .write_all(format!("{message}\0").as_bytes())
            .expect("Chromium does not start; scripts/test installs it");
    }

    fn wait_for(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has gone, or does not start; scripts/test installs it");
            let message: Value = serde_json::from_slice(&bytes).unwrap();
            match (message["method"].as_str(), &message["params"]) {
                (Some("Network.requestWillBeSent"), sent) => self.requests.push(sent["request"]["url"].to_string()),
                (Some("Log.entryAdded"), log) if log["entry"]["level"] != "error" => {}
                (Some("Runtime.exceptionThrown" | "Log.entryAdded"), error) => self.errors.push(error.clone()),
                _ if is_wanted(&message) => return message,
                _ => {}
            }
        }
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        let id = self.last_id;
        let answer = self.wait_for(|message| message["id"] == id);
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].clone()
    }

    pub fn open(&mut self, page: &Path) {
        self.requests.clear();
        self.send("Page.navigate", json!({ "url": format!("file://{}", page.display()) }));
        self.wait_for(|message| message["method"] == "Page.loadEventFired");
        self.value("started");
    }

    /// The value of an expression, once the page has drawn what is due.
    #[track_caller]
    pub fn value(&mut self, expression: &str) -> Value {
        let expression = format!("new Promise(requestAnimationFrame).then(() => {expression})");
        let answer = self
            .call("Runtime.evaluate", json!({ "expression": expression, "awaitPromise": true, "returnByValue": true }));
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].clone()
    }

    /// The text of each element that a selector matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(
            self.value(&format!("[...document.querySelectorAll({})].map((it) => it.textContent)", json!(selector))),
        )
        .unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("|")
    }

    /// The middle of the first element that a selector matches and whose text starts with `text`.
    #[track_caller]
    pub fn middle(&mut self, selector: &str, text: &str) -> [f64; 2] {
        let found = format!(
            "[...document.querySelectorAll({})].find((it) => it.textContent.startsWith({}))",
            json!(selector),
            json!(text)
        );
        let place = "it.scrollIntoView({ block: 'nearest' }); const box = it.getBoundingClientRect();";
        serde_json::from_value(self.value(&format!(
            "((it) => {{ {place} return [box.x + box.width / 2, box.y + box.height / 2]; }})({found})"
        )))
        .unwrap()
    }

    fn mouse(&mut self, kind: &str, [x, y]: [f64; 2], wheel: f64) {
        let is_down = kind == "mousePressed" || kind == "mouseMoved";
        let button = if kind == "mouseWheel" { "none" } else { "left" };
        let event = json!({ "type": kind, "x": x, "y": y, "button": button, "buttons": u8::from(is_down), "clickCount": 1, "deltaX": 0, "deltaY": wheel });
        self.call("Input.dispatchMouseEvent", event);
    }

    pub fn drag(&mut self, from: [f64; 2], to: [f64; 2]) {
        for (kind, point) in [("mousePressed", from), ("mouseMoved", to), ("mouseReleased", to)] {
            self.mouse(kind, point, 0.0);
        }
    }

    pub fn click_at(&mut self, point: [f64; 2]) {
        self.drag(point, point);
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        let point = self.middle(selector, text);
        self.click_at(point);
    }

    pub fn scroll(&mut self, point: [f64; 2], by: f64) {
        self.mouse("mouseWheel", point, by);
    }

    /// Presses each of these keys, named as in `KeyboardEvent.key`.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (code, text) = [("Tab", (9, "")), ("Enter", (13, "\r"))]
                .iter()
                .find(|entry| entry.0 == key)
                .map_or((0, ""), |entry| entry.1);
            for kind in ["keyDown", "keyUp"] {
                self.call(
                    "Input.dispatchKeyEvent",
                    json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text }),
                );
            }
        }
    }

    /// Saves the page as NAME.png, if `$SCREENSHOTS` names a folder.
    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else { return };
        let clip = self
            .value("(scrollTo(0, 0), { x: 0, y: 0, width: innerWidth, height: document.body.scrollHeight, scale: 1 })");
        let picture = self.call("Page.captureScreenshot", json!({ "clip": clip, "captureBeyondViewport": true }));
        let bytes = Ran::of(
            Command::new("sh").args(["-c", r#"text=$(cat); echo "$text" | base64 -d"#]),
            picture["data"].as_str().unwrap().as_bytes(),
        )
        .ok()
        .bytes;
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), bytes).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // A browser that has already gone cannot be told, and then the wait returns at once.
        _ = self.commands.write_all(b"{\"id\":0,\"method\":\"Browser.close\"}\0");
        _ = self.process.wait();
    }
}
