// Where the page's messages come from: the page itself, the notebook around it, or a server.

const RETRY_MS = 2000;
const feed = { socket: null, request: "", asked: 0, answered: 0, isLost: false };

const isAwaitingNews = () => SOURCE === "server" && !feed.isLost && (!feed.request || feed.answered !== feed.asked);

// Tells the server what the page shows, if that has changed. A zoomed curve is asked for in detail.
function sendRequest() {
  if (!feed.socket) return;
  const listCurves = ({ channel, runs, x, zoomKeys }) =>
    channel.rating ? [] : runs.map((run) => [channel.name, run.name, state.zooms.has(zoomKeys.x) ? [x, ...state.zooms.get(zoomKeys.x)] : null]);
  const request = {
    curves: view.panels.flatMap(listCurves),
    details: view.tab === "details" ? view.run?.name : null,
    leagues: LEAGUE_TABS.includes(view.tab),
  };
  if (feed.request === (feed.request = JSON.stringify(request))) return;
  feed.socket.send(JSON.stringify({ ...request, number: ++feed.asked }));
}

function showConnection(isLost) {
  feed.isLost = isLost;
  byId("connection").classList.toggle("lost", isLost);
  if (isLost) byId("connection").since ??= new Date().toLocaleTimeString();
  else byId("connection").since = null;
  setText(byId("connection"), isLost ? `Out of date: no server since ${byId("connection").since}. After a restart, put its new token in this address.` : "● live");
}

function connectToServer() {
  const socket = new WebSocket(new URL(`feed${location.search}`, location.href).href.replace(/^http/, "ws"));
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (!feed.socket) showConnection(false);
    Object.assign(feed, { socket, answered: message.answered ?? feed.answered });
    takeMessage(message);
    showPage();
  };
  socket.onclose = () => {
    Object.assign(feed, { socket: null, request: "" });
    showConnection(true);
    setTimeout(connectToServer, RETRY_MS);
  };
}

function openFeed() {
  if (SOURCE === "file") takeMessage(JSON.parse(byId("data").textContent));
  else if (SOURCE === "server") connectToServer();
  else addEventListener("message", ({ source, data }) => source === parent && typeof data === "string" && (takeMessage(JSON.parse(data)), showPage()));
}
