// Preload with `node --require`: servers that would listen on every interface listen on loopback instead.
// Each prints the port it was given, so that tests can ask for port 0.
const net = require("node:net");

const HOST = "127.0.0.1";
const listen = net.Server.prototype.listen;

net.Server.prototype.listen = function (...args) {
  const callback = args.find((arg) => typeof arg === "function");
  const [first] = args;
  const options = first !== null && typeof first === "object" ? first : { port: first === callback ? 0 : first };
  const port = Number(options.port ?? 0);
  if (options.path !== undefined || Number.isNaN(port)) {
    return listen.apply(this, args); // A Unix socket.
  }
  this.once("listening", () => console.log(`listening on ${HOST}:${this.address().port}`));
  return listen.call(this, { ...options, port, host: HOST }, callback);
};
