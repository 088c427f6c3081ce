#!lua
-- Notes that one node is alive, or has left, and lists the nodes.
--
-- KEYS: a hash from each node's id to the time that it was last seen, a space, and its JSON.
-- ARGV: how long a silent node stays listed; then perhaps a node's id and, unless it leaves, its JSON.
-- Replies with the time and the hash's values.

local nodes, listed_for, id, json = KEYS[1], tonumber(ARGV[1]), ARGV[2], ARGV[3]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

if json then
  redis.call('HSET', nodes, id, string.format('%d %s', now, json))
  redis.call('PEXPIRE', nodes, listed_for / 1000)
elseif id then
  redis.call('HDEL', nodes, id)
end

local alive, fields = {}, redis.call('HGETALL', nodes)
for i = 1, #fields, 2 do
  if tonumber(string.match(fields[i + 1], '%d+')) + listed_for > now then
    alive[#alive + 1] = fields[i + 1]
  else
    redis.call('HDEL', nodes, fields[i])
  end
end
return { now, alive }
