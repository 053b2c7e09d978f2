// Draws GET /v1/status. Whatever the node says becomes a text node or a title, never markup.
"use strict";

const POLL_MS = 2000;
const PATIENCE_MS = 8000;
const TOKEN_KEY = "nearshard-admin-token";
const TIER_NAMES = { ram: "RAM", disk: "Disk", peer: "Peers", origin: "Origin" };
const STATE_TONES = {
  up: "good", complete: "good", done: "good", warming: "warn", running: "warn",
  down: "bad", silent: "bad", degraded: "bad", failed: "bad",
};

// Numbers

function rounded(value) {
  const digits = value >= 100 ? 0 : value >= 10 ? 1 : 2;
  return value.toLocaleString("en", { maximumFractionDigits: digits });
}

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${rounded(bytes / 1024 ** power)} ${units[power]}`;
}

function duration(ms) {
  if (ms == null) return "–";
  const units = [[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"], [1, "ms"]];
  const [unit, name] = units.find(([least]) => ms >= least) ?? [1e-3, "µs"];
  return `${unit > 1e3 ? Math.floor(ms / unit) : rounded(ms / unit)} ${name}`;
}

const rate = (bytes) => `${size(bytes)}/s`;
const percent = (share) => (share == null ? "–" : `${+(100 * share).toFixed(share > 0.99 ? 1 : 0)}%`);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Elements

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function toned(made, colour) {
  if (colour) made.style.setProperty("--tone", `var(--${colour})`);
  return made;
}

const titled = (made, title) => Object.assign(made, { title });
const note = (text) => element("p", "quiet", text);
const badge = (state) => element("span", `badge ${STATE_TONES[state] ?? ""}`, state);
const keyed = (colour, label) => element("span", "", toned(element("i", "swatch"), colour), label);

function meter(share, colour) {
  const filled = element("i");
  filled.style.width = `${100 * Math.min(share || 0, 1)}%`;
  return toned(element("span", "meter", filled), colour);
}

const gauge = (share, colour, label = percent(share)) =>
  element("span", "", meter(share, colour), element("span", "", label));

// A column is [title, function from a row to its content, class].
function table(rows, columns, whenEmpty) {
  if (rows.length === 0) return note(whenEmpty);
  const line = (tag, content) =>
    element("tr", "", ...columns.map((column) => element(tag, column[2], content(column))));
  return element("table", "", line("th", ([title]) => title),
    ...rows.map((row) => line("td", ([, content]) => content(row))));
}

// Charts

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// A scale gives a value's height from 0 to 1, and the values that get a line.
function byteScale(values) {
  const top = 2 ** Math.ceil(Math.log2(Math.max(1024, ...values)));
  return { height: (value) => value / top, ticks: [0, 1, 2, 3, 4].map((i) => (top * i) / 4) };
}

// Logarithmic, as RAM and an origin are a thousand times apart.
function timeScale(values) {
  const powers = values.length ? values.map((ms) => Math.log10(Math.max(ms, 1e-3))) : [0];
  const low = Math.floor(Math.min(...powers));
  const high = Math.max(Math.ceil(Math.max(...powers)), low + 2);
  return {
    height: (ms) => (Math.log10(Math.max(ms, 1e-3)) - low) / (high - low),
    ticks: Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i)),
  };
}

// A missing value leaves a gap, and a value between two gaps is a dot.
function trace(values, x, y) {
  return values.map((value, i) => {
    if (value == null) return "";
    const point = `${x(i).toFixed(1)} ${y(value).toFixed(1)}`;
    return values[i - 1] == null ? `M${point}h0` : `L${point}`;
  }).join("");
}

function drawAxes(svg, { left, right, bottom, y }, scale, format, seconds) {
  for (const tick of scale.ticks) {
    svg.append(shape("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      shape("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, format(tick)));
  }
  ["start", "middle", "end"].forEach((anchor, i) => {
    const label = i === 2 ? "now" : `${Math.round(seconds * (1 - i / 2))} s ago`;
    const x = left + ((right - left) * i) / 2;
    svg.append(shape("text", { x, y: bottom + 17, "text-anchor": anchor }, label));
  });
}

// A series has `values` for the legend, `tops` to draw, and `floors` if it is filled.
function drawChart(id, series, makeScale, format, step) {
  const svg = byId(id);
  const count = series[0].values.length;
  const scale = makeScale(series.flatMap(({ tops }) => tops).filter((value) => value != null));
  const [left, right, bottom] = [70, svg.clientWidth - 2, svg.clientHeight - 22];
  const x = (i) => left + ((right - left) * i) / (count - 1);
  const y = (value) => bottom - (bottom - 8) * scale.height(value);
  svg.replaceChildren();
  drawAxes(svg, { left, right, bottom, y }, scale, format, count * step);
  for (const { colour, tops, floors } of [...series].reverse()) {
    const d = trace(tops, x, y);
    if (floors && d) {
      const back = floors.map((floor, i) => (tops[i] == null ? "" : `L${x(i)} ${y(floor)}`));
      svg.append(toned(shape("path", { class: "area", d: d + back.reverse().join("") }), colour));
    }
    svg.append(toned(shape("path", { class: "line", d }), colour));
  }
  const cursor = svg.appendChild(shape("path", { class: "cursor" }));
  const point = (i) => {
    cursor.setAttribute("d", i == null ? "" : `M${x(i)} 8V${bottom}`);
    byId(`${id}-legend`).replaceChildren(...series.map(({ colour, name, values }) =>
      keyed(colour, values[i] == null ? name : `${name} ${format(values[i])}`)));
  };
  svg.onpointerleave = () => point(null);
  svg.onpointermove = ({ offsetX }) =>
    point(offsetX < left ? null : Math.round(((offsetX - left) / (right - left)) * (count - 1)));
  point(null);
}

function drawCharts({ history: { points, step_seconds: step } }) {
  const valuesOf = (tier) => points.map((point) => point && point.bytes_per_second[tier]);
  let floors = points.map(() => 0);
  const stack = ["ram", "disk", "origin"].map((tier) => {
    const values = valuesOf(tier);
    const tops = values.map((value, i) => (value == null ? null : floors[i] + value));
    const layer = { name: TIER_NAMES[tier], colour: tier, values, tops, floors };
    floors = tops;
    return layer;
  });
  // What passes between peers was read from another tier at its owner, so it is not stacked.
  const passed = valuesOf("peer");
  if (passed.some(Boolean))
    stack.push({ name: "Between peers", colour: "peer", values: passed, tops: passed });
  drawChart("throughput", stack, byteScale, rate, step);

  const lines = [["p50", "ram"], ["p95", "disk"], ["p99", "origin"]].map(([name, colour]) => {
    const values = points.map((point) => point?.latency?.[`${name}_ms`]);
    return { name, colour, values, tops: values };
  });
  drawChart("latency", lines, timeScale, duration, step);
}

// Sections

function drawVerdict({ verdict }) {
  const [title, ...evidence] = verdict.summary.split(": ");
  const sentence = evidence.join(": ");
  byId("verdict").className = `card wide ${verdict.slow_part === "none" ? "good" : "warn"}`;
  byId("verdict-title").textContent = title;
  byId("verdict-evidence").textContent = sentence.charAt(0).toUpperCase() + sentence.slice(1);
  const bars = ["origin", "disk", "peer", "client"].map((part) =>
    element("div", "", TIER_NAMES[part] ?? "Clients",
      element("b", "", percent(verdict.waiting[part])),
      meter(verdict.waiting[part], part === "client" ? "quiet" : part)));
  byId("waits").replaceChildren(note("Share of the time spent waiting, at the worst node"), ...bars);
}

function drawFigures({ cluster }) {
  const { latency } = cluster;
  const figure = (title, value, detail) =>
    element("div", "card", note(title), element("strong", "", value), note(detail));
  byId("figures").replaceChildren(
    figure("Read", rate(cluster.bytes_per_second),
      `${rate(cluster.origin_bytes_per_second)} fetched from origins`),
    figure("Requests", `${rounded(cluster.requests_per_second)}/s`,
      `${rounded(cluster.errors_per_second)} errors/s, ${counted(cluster.connections, "connection")}`),
    figure("Hit ratio, by bytes", percent(cluster.hit_ratio),
      `Row cache ${percent(cluster.row_hit_ratio)}`),
    figure("First byte, p99", duration(latency?.p99_ms),
      `p50 ${duration(latency?.p50_ms)}, p95 ${duration(latency?.p95_ms)}`));
}

function drawNodes({ nodes, cluster, members }) {
  const ifAnswered = (content) => (node) => (node.activity ? content(node.activity) : "–");
  const usage = (tier) => ifAnswered((activity) => {
    const [used, limit] = [activity[`${tier}_bytes`], activity[`${tier}_limit_bytes`]];
    return limit ? titled(gauge(used / limit, tier), `${size(used)} of ${size(limit)}`) : "–";
  });
  const shareOfRequests = ({ requests_per_second: own }) =>
    gauge(own / (cluster.requests_per_second || 1), "peer");
  const describe = (node) => [node.url, node.zone, node.version].filter(Boolean).join(", ");
  byId("nodes").replaceChildren(
    table(nodes, [
      ["Node", (node) => titled(element("b", "", node.id), describe(node)), "left"],
      ["Health", (node) => element("span", "", badge(node.health),
        node.state === "member" ? "" : ` ${node.state}`), "left"],
      ["Share of blocks", (node) => gauge(node.share, "quiet")],
      ["Share of requests", ifAnswered(shareOfRequests)],
      ["Read", ifAnswered((activity) => rate(activity.bytes_per_second))],
      ["Hits", ifAnswered((activity) => percent(activity.hit_ratio))],
      ["p99", ifAnswered((activity) => duration(activity.latency?.p99_ms))],
      ["RAM", usage("ram")],
      ["Disk", usage("disk")],
      ["Up for", (node) => (node.activity ? duration(1000 * node.uptime_seconds) : "–")],
    ]),
    ...nodes.flatMap(({ id, problems }) =>
      problems.map((problem) => element("p", "problem", `${id}: ${problem}`))),
    members > nodes.length ? note(`And ${counted(members - nodes.length, "more node")}.`) : "");
}

function drawTiers({ tiers, routes }) {
  const timing = [
    ["Requests/s", (row) => rounded(row.requests_per_second)],
    ...["p50", "p95", "p99"].map((name) => [name, (row) => duration(row.latency?.[`${name}_ms`])]),
  ];
  byId("tiers").replaceChildren(table(tiers, [
    ["Tier", ({ tier }) => keyed(tier, TIER_NAMES[tier]), "left"],
    ["Read", (tier) => rate(tier.bytes_per_second)], ...timing]));
  byId("routes").replaceChildren(table(routes, [
    ["Route", ({ route }) => route, "left"], ["", () => ""], ...timing]));
}

function drawHottest({ hottest }) {
  const name = (object) => object.path == null
    ? titled(element("span", "quiet", `${object.origin}/ (a protected object)`),
      "Names of protected objects are shown only by a node with an admin token")
    : titled(element("span", "", `${object.origin}/${object.path}`), object.path);
  byId("hottest").replaceChildren(table(hottest, [
    ["Object", name, "left name"],
    ["Size", (object) => (object.size == null ? "–" : size(object.size))],
    ["Requests/s", ({ requests_per_second: own }) =>
      gauge(own / hottest[0].requests_per_second, "origin", rounded(own))],
  ], "Nothing was read lately."));
}

// One block that is short must show among thousands, so a cell takes the colour of its worst.
function blockMap({ map, state }) {
  const absent = state === "warming" ? "track" : "bad";
  const files = new Map(map.files.map(({ cell, path }) => [cell, path]));
  let path;
  return element("div", "map", ...map.short.map((short, i) => {
    const blocks = Math.min(map.blocks_per_cell, map.blocks - i * map.blocks_per_cell);
    const missing = map.missing[i];
    path = files.get(i) ?? path;
    const cell = element("i");
    const colour = `var(--${missing ? absent : short ? "origin" : "ram"})`;
    cell.style.background = state === "warming" && missing
      ? `color-mix(in srgb, ${colour} ${(100 * missing) / blocks}%, var(--origin))` : colour;
    return titled(cell,
      `${path}\n${counted(blocks, "block")}: ${short} short of copies, ${missing} with none`);
  }));
}

function describeRelease(release) {
  const { map, copies } = release;
  const facts = [size(release.bytes), counted(release.file_count, "file"),
    copies === 1 ? "1 copy" : `${copies} copies`,
    `a square is ${counted(map.blocks_per_cell, "block")}`];
  return element("div", "release",
    element("p", "", element("b", "", release.release), badge(release.state),
      ...release.aliases.map((alias) => element("span", "badge", `alias ${alias}`)),
      element("span", "quiet", facts.join(" · "))),
    blockMap(release));
}

let drawnReleases;

function drawReleases({ releases, release_count: count }) {
  const text = JSON.stringify([releases, count]);
  if (text === drawnReleases) return; // Drawing again would close a cell's tooltip.
  drawnReleases = text;
  byId("releases-legend").replaceChildren(keyed("ram", "Every copy"),
    keyed("origin", "Short of copies"), keyed("bad", "No copy"), keyed("track", "Not yet warmed"));
  byId("releases").replaceChildren(...releases.map(describeRelease),
    count === 0 ? note("None. “nearshard warm --release” makes one.")
      : count > releases.length ? note(`And ${counted(count - releases.length, "more release")}.`) : "");
}

function drawJobs({ jobs, time_ms: now }) {
  const work = (job) => job.targets.join(", ") + (job.error ? `: ${job.error}` : "");
  byId("jobs").replaceChildren(table(jobs, [
    ["Job", (job) => job.id, "left"],
    ["State", (job) => badge(job.state), "left"],
    ["Targets", (job) => titled(element("span", "", work(job)), work(job)), "left name"],
    ["Release", (job) => job.release ?? "–", "left"],
    ["Size", (job) => size(job.bytes)],
    ["Progress", (job) => (job.progress == null ? "–" : gauge(job.progress, "ram"))],
    ["Started", (job) => `${duration(1000 * Math.max(Math.round((now - job.started_ms) / 1000), 1))} ago`],
  ], "None."));
}

// Polling

let latest, answeredAt;

function draw() {
  byId("report").hidden = false;
  document.title = `${latest.node} · nearshard`;
  byId("seen-by").textContent = `${latest.answering} of ${counted(latest.members, "node")} ` +
    `answering · as seen by ${latest.node} · last ${latest.window_seconds} s`;
  for (const section of [drawVerdict, drawFigures, drawCharts, drawNodes, drawTiers, drawHottest,
    drawReleases, drawJobs]) section(latest);
}

function showPulse(label, tone, notice = "") {
  Object.assign(byId("pulse"), { textContent: label, className: `badge ${tone}` });
  Object.assign(byId("notice"), { textContent: notice, hidden: !notice });
  byId("report").classList.toggle("stale", tone !== "good");
}

function showFailure(label, cause) {
  const age = latest ? ` What is shown is from ${answeredAt.toLocaleTimeString()}.` : "";
  showPulse(label, "bad", `${cause}${age} Trying again.`);
}

function askForToken(wasRefused) {
  sessionStorage.removeItem(TOKEN_KEY);
  showPulse("locked", "warn", wasRefused ? "The node refused that token." : "");
  latest = null;
  byId("report").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

// The address is relative, so that a proxy may put the page under any path.
async function fetchStatus(token) {
  const reply = await fetch("v1/status?history=true", {
    headers: token ? { authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  return { status: reply.status, body: await reply.json() };
}

async function poll() {
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (document.hidden && latest) return setTimeout(poll, POLL_MS);
  const reply = await fetchStatus(token).catch(() => null);
  if (reply?.status === 401) return askForToken(token != null);
  setTimeout(poll, POLL_MS);
  if (!reply) return showFailure("not answering", "The node is not answering.");
  if (reply.status !== 200) return showFailure("failing", `The node says: ${reply.body.detail}.`);
  [latest, answeredAt] = [reply.body, new Date()];
  showPulse("live", "good");
  draw();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  byId("token").value = "";
  if (!/^[!-~]+$/.test(token)) return askForToken(true); // No header could carry it.
  sessionStorage.setItem(TOKEN_KEY, token);
  byId("sign-in").hidden = true;
  poll();
};
addEventListener("resize", () => latest && drawCharts(latest));
poll();
