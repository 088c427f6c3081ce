-- From here to answer.lua is the body of `load_meters`, which `request.rs` wraps around it.

-- By the number of their kind. Each has
--   check(c)               loads the state into the charge, and says whether the cost fits;
--   commit(c, admitted)    returns limit, used, ready_at and reset_at;
--   adjust(c, charged_at) and reset(c).
-- Those that can be leased also have
--   span(c)                the start and end of what is being counted now;
--   room(c)                the units that are left, leases aside;
--   spend(c, units, at).
local meters = {}
local OUTCOME = '<Bddddd'

local function forget(c)
  call('DEL', c.key)
end

local function whole(number)
  return format('%d', number)
end

local function add(used, change)
  return min(max(used + change, 0), UNLIMITED)
end

