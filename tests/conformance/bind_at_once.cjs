// Preload after loopback.cjs. Given a host, Node binds only after looking it up, and the suite's mocks read their
// port as soon as `listen` returns. So the lookup of the loopback address is answered on the spot.
const dns = require("node:dns");
const net = require("node:net");

const { lookup } = dns;
const { listen } = net.Server.prototype;

net.Server.prototype.listen = function (...args) {
  dns.lookup = (address, options, done) => done(null, [{ address, family: 4 }]);
  try {
    return listen.apply(this, args);
  } finally {
    dns.lookup = lookup;
  }
};
