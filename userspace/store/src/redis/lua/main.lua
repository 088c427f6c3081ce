-- Answers each request in turn, with one string: a status, the time, and an outcome for each charge.
local requests, answer_fully = ARGV[2], false

local function answer(position, first_key, count, operation, is_ordinary, charged_at)
  local reply = operation == DECIDE and is_ordinary == 1 and admit_ordinary(requests, position, first_key, count)
  if reply then return reply end
  answer_fully = answer_fully or load_meters()
  return answer_fully(requests, position, first_key, count, operation, charged_at)
end

local position, first_key, replies = 1, 1, {}
while position <= #requests do
  local operation, is_ordinary, not_after, charged_at, count, size, lines = unpack('<BBdddd', requests, position)
  local succeeded, reply = true, STALE
  -- Otherwise its node has stopped waiting, or has a wrong clock.
  if now < not_after then
    -- One damaged key must not fail the requests that it travels with.
    succeeded, reply = pcall(answer, lines, first_key, count, operation, is_ordinary, charged_at)
  end
  replies[#replies + 1] = succeeded and reply or redis.error_reply(type(reply) == 'table' and reply.err or reply)
  position, first_key = lines + size, first_key + count
end
return replies
