#!lua
-- Exchanges records with one node: the later change to a key wins.
--
-- KEYS: the records (a hash), their keys by sequence number, their keys by the time to forget them,
-- and a hash of the epoch and the last sequence number.
-- ARGV: a virtual time or 0; an epoch to use if there is none; the last sequence number that the node
-- has seen; the most records to return. Then, for each record that it brings: key, changed, forget_at
-- (0 for never), JSON.
-- Replies with the time, the epoch, the last sequence number covered, and the records' JSON.

local records, changes, expiries, meta = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local time = redis.call('TIME')
local now = ARGV[1] == '0' and time[1] * 1000000 + time[2] or tonumber(ARGV[1])

local epoch = redis.call('HGET', meta, 'epoch')
if not epoch then
  epoch = ARGV[2]
  redis.call('HSET', meta, 'epoch', epoch)
end

-- A stored record is the time of its change, a space, and its JSON.
for i = 5, #ARGV, 4 do
  local key, changed, forget_at = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local stored = redis.call('HGET', records, key)
  if not stored or tonumber(string.match(stored, '%d+')) < tonumber(changed) then
    redis.call('HSET', records, key, changed .. ' ' .. ARGV[i + 3])
    redis.call('ZADD', changes, redis.call('HINCRBY', meta, 'sequence', 1), key)
    if forget_at == '0' then redis.call('ZREM', expiries, key) else redis.call('ZADD', expiries, forget_at, key) end
  end
end

for _, key in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', string.format('%d', now), 'LIMIT', 0, 100)) do
  redis.call('HDEL', records, key)
  redis.call('ZREM', changes, key)
  redis.call('ZREM', expiries, key)
end

local news, covered = {}, ARGV[3]
local changed = redis.call('ZRANGEBYSCORE', changes, '(' .. covered, '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[4])
for i = 1, #changed, 2 do
  local stored = redis.call('HGET', records, changed[i])
  if stored then news[#news + 1] = string.match(stored, ' (.*)') end
  covered = changed[i + 1]
end
return { now, epoch, tonumber(covered), news }
