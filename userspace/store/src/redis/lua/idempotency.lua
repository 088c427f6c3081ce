-- Replaces what stands under one idempotency key, unless something unexpected does.
--
-- KEYS: the key, and the count of bytes that its owner has stored.
-- ARGV: the expected value and the new one, each empty for none; the milliseconds to keep it;
-- the change to the count; the owner's budget.
-- Replies with 0, with the value that was found, or with the milliseconds until the budget is back.

local key, tally = KEYS[1], KEYS[2]
local found = redis.call('GET', key)
if found and found ~= ARGV[1] then return found end
if ARGV[1] == '' and tonumber(redis.call('GET', tally) or 0) >= tonumber(ARGV[5]) then
  return math.max(redis.call('PTTL', tally), 1)
end

if ARGV[2] == '' then redis.call('DEL', key) else redis.call('SET', key, ARGV[2], 'PX', ARGV[3]) end
redis.call('SET', tally, 0, 'PX', ARGV[3], 'NX')
redis.call('INCRBY', tally, ARGV[4])
return 0
