// Whatever comes from the instance reaches the page as text nodes, and never as markup.

import {plot} from "./plot.js";

const find = selector => document.querySelector(selector);
const count = number => number.toLocaleString("en");
const time = moment => moment ? `${moment.slice(0, 19).replace("T", " ")} UTC` : "";
const joined = (...parts) => parts.filter(Boolean).join(", ");
const numbers = ({rate, burst, quota, concurrency}) =>
  joined(rate, burst && `burst ${burst}`, quota, concurrency && `${concurrency} at once`);

const STATEMENTS = {
  plan_change: "a change to the plan",
  plan: "the plan in the file",
  change: "a change to the limit",
  file: "the limit in the file",
};

function element(name, properties, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
}

const flagged = (text, isBad) => element("span", {className: isBad ? "bad" : ""}, text);

// A button that puts `value` into one of the two forms, and submits it.
function link(form, value, label = value) {
  const onclick = () => {
    find(`${form} input`).value = value;
    find(form).requestSubmit();
    find(form).scrollIntoView({block: "center"});
  };
  return element("button", {className: "link", type: "button", onclick}, label);
}

function table(titles, rows, otherwise) {
  if (!rows.length) return element("p", {}, otherwise);
  const className = column => rows.some(row => typeof row[column] === "number") ? "number" : "";
  const line = (name, cells) => element("tr", {}, ...cells.map((cell, column) =>
    element(name, {className: className(column)}, typeof cell === "number" ? count(cell) : cell ?? "")));
  return element("table", {}, line("th", titles), ...rows.map(row => line("td", row)));
}

const facts = pairs => element("dl", {}, ...pairs.filter(([, fact]) => fact)
  .flatMap(([name, fact]) => [element("dt", {}, name), element("dd", {}, fact)]));

// Leaves a part alone while it says the same, so that selections and clicks outlast a refresh.
function show(selector, node) {
  if (!find(selector).firstChild?.isEqualNode(node)) find(selector).replaceChildren(node);
}

async function call(path, request) {
  const token = sessionStorage.token;
  const headers = {authorization: `Bearer ${token}`};
  const reply = await fetch(path, request ? {method: "POST", headers, body: JSON.stringify(request)} : {headers});
  const answer = await reply.json();
  // A late refusal of an earlier token must not sign out the one that replaced it.
  if (reply.status === 401 && sessionStorage.token === token) delete sessionStorage.token;
  if (!reply.ok) throw new Error(reply.status === 401 ? "That token is not accepted." : answer.error.message);
  return answer;
}

function showHealth({version, started_at, redis, nodes, kernel, banned, blocked}) {
  const store = redis ? `Redis at ${redis.address}: ${redis.error ?? `up, ${nodes.length} in the fleet`}` : "Embedded store";
  const interfaces = (kernel?.interfaces ?? []).map(({name, mode}) =>
    flagged(`${name}: ${mode === "unfiltered" ? "not filtered" : `${mode} XDP, ${kernel.mode}`}`, mode === "unfiltered"));
  const items = [
    `${version}, since ${time(started_at)}`,
    flagged(store, redis?.error),
    ...interfaces,
    `${count(blocked)} blocked, ${count(banned)} banned`,
  ];
  find("#health").replaceChildren(...items.map(item => element("li", {}, item)));
}

function showLive({samples, orgs, sources}, {kernel}) {
  find("main").classList.toggle("no-kernel", !kernel);
  if (kernel) {
    plot(find("#packets"), samples, {passed: ["Passed", "good"], dropped: ["Dropped", "bad"], answered: ["Given a cookie", "odd"]});
  }
  plot(find("#requests"), samples, {
    forwarded: ["Forwarded", "good"], refused: ["Refused", "bad"], unauthorized: ["Unauthorized", "odd"], failed: ["Failed", "other"],
  });
  for (const [selector, title, ranking, form] of [["#orgs", "Org", orgs, "#usage"], ["#sources", "Source", sources, "#explain"]]) {
    const rows = ranking.map(([name, {requests, refused}]) => [link(form, name), requests, refused]);
    show(selector, table([title, "Requests", "Refused"], rows, "None."));
  }
  const floods = (kernel?.top_sources ?? []).map(({source, packets}) => [link("#explain", source.replace(/\/32$/, "")), packets]);
  show("#floods", table(["Source", "Packets, about"], floods, "None."));
}

function showTables({limits, gateway}, {refusals}) {
  show("#limits", table(["Limit", "Per", "Allows", "Mode", "Refused", "Would refuse"], limits.map(limit => {
    const stats = gateway.limits.find(({name}) => name === limit.name);
    return [limit.name, limit.per, numbers(limit.numbers), limit.mode, stats.refused, stats.would_refuse];
  }), "There are none."));
  show("#upstreams", table(["Upstream", "Breaker", "Healthy", "In flight"], gateway.upstreams.map(upstream => [
    upstream.name,
    flagged((upstream.breaker ?? "off").replace("_", "-"), upstream.breaker?.includes("open")),
    flagged(`${upstream.healthy_endpoints} of ${upstream.endpoints}`, upstream.healthy_endpoints < upstream.endpoints),
    upstream.in_flight,
  ]), "There are none."));
  show("#refusals", refusalTable(refusals));
}

const refusalTable = refusals => table(["Last", "Times", "By", "Caller", "First request"], refusals.map(entry => [
  link("#explain", entry.request_id, time(entry.last)),
  entry.count,
  entry.limit?.name ?? entry.code,
  joined(entry.org, entry.user, entry.address),
  `${entry.method} ${entry.path}`,
]), "No refusal is on record.");

function ofRequest(entry) {
  const {limit} = entry, usage = limit?.count;
  const statements = {...STATEMENTS, override: `an override for the ${entry.org ? "org" : "user"}`};
  const source = ({from, mode, until, reason, ...layer}) =>
    `${joined(numbers(layer.numbers), mode && `mode ${mode}`)} from ${joined(statements[from], until && `until ${time(until)}`)}`
    + (reason ? `: ${reason}` : "");
  return facts([
    [entry.code ? "Refused" : "Would be refused", joined(time(entry.at), entry.code)],
    ["Alike", entry.count > 1 && `${count(entry.count)} in that minute; the path and the counts are the first one’s`],
    ["Caller", joined(...["user", "org", "plan", "address"].map(name => entry[name] && `${name} ${entry[name]}`))],
    ["Request", `${entry.method} ${entry.path}`],
    ["Limit", limit && `${limit.name}: ${numbers(limit.numbers)} for ${limit.subject}`],
    ...entry.sources.map(layer => ["Source", source(layer)]),
    ["Usage", usage && `${count(usage.used)} of ${count(usage.allowance)}`],
    ["Resets", usage && !limit.numbers.concurrency && `room for it at ${time(usage.retry_at)}, and all at ${time(usage.reset_at)}`],
    ["Told", entry.message],
  ]);
}

function ofAddress({allowed, blocked, in_block_files, is_trusted_proxy, ban, kernel, now, refusals}) {
  const listed = ({network, from, until, reason}) => joined(`as ${network} by a ${from}`, until && `until ${time(until)}`, reason);
  const cause = ban?.cause.name ? `pressing past ${ban.cause.name}` : "wrong credentials";
  const standing = [
    ...allowed.map(entry => ["Allowed", listed(entry)]),
    ...blocked.map(entry => ["Blocked", listed(entry)]),
    ["Listed", in_block_files && "in one of the block files"],
    ["Trusted", is_trusted_proxy && "as a proxy"],
    [now < ban?.until ? "Banned" : "Was banned", ban && `until ${time(ban.until)} for ${cause}, strike ${ban.strikes}`],
    ["Slowed", kernel?.slowed_until && `in the kernel until ${time(kernel.slowed_until)}`],
    ["Packets", kernel?.packets_refused && `about ${count(kernel.packets_refused)} refused lately`],
  ];
  const isClear = standing.every(([, fact]) => !fact);
  return element("div", {}, facts(isClear ? [["Standing", "on no list, and not banned"]] : standing), refusalTable(refusals));
}

const ofUsage = ({limits}) => table(["Limit", "Who", "Used", "Of", "", "Resets"], limits.map(line => [
  line.name,
  joined(line.subject, line.plan),
  line.used,
  line.limit ?? "unlimited",
  line.limit ? element("meter", {max: line.limit, value: line.used, high: 0.8 * line.limit, optimum: 0}) : "",
  time(line.reset_at),
]), "No limit counts by org.");

function answers(form, output, answer) {
  find(form).onsubmit = async event => {
    event.preventDefault();
    const node = await answer(find(`${form} input`).value.trim()).catch(error => element("p", {className: "bad"}, error.message));
    find(output).replaceChildren(node);
  };
}

async function refresh() {
  const showsData = () => {
    find("main").hidden = find("#health").hidden = find("#sign-out").hidden = !sessionStorage.token;
    find("#sign-in").hidden = Boolean(sessionStorage.token);
  };
  if (!sessionStorage.token) return showsData();
  try {
    const [live, status, latest] = await Promise.all([call("live"), call("v1/status", {}), call("v1/refusals", {most: 10})]);
    showsData();
    showHealth(status);
    showLive(live, status);
    showTables(status, latest);
    find("#trouble").textContent = status.warnings.join("\n");
  } catch (error) {
    find("#trouble").textContent = sessionStorage.token ? `What is shown is out of date: ${error.message}` : error.message;
  }
}

answers("#explain", "#explanation", async subject => {
  const answer = await call("v1/explain", {subject});
  return answer.kind === "address" ? ofAddress(answer) : ofRequest(answer);
});
answers("#usage", "#used", async org => ofUsage(await call("v1/usage", {org})));
find("#sign-in").onsubmit = event => {
  event.preventDefault();
  sessionStorage.token = find("#token").value.trim();
  find("#token").value = "";
  refresh();
};
find("#sign-out").onclick = () => {
  delete sessionStorage.token;
  location.reload();
};

while (true) {
  if (!document.hidden) await refresh();
  await new Promise(resolve => setTimeout(resolve, 1000));
}
